//! See the library of the same name.

fn main() -> anyhow::Result<lameduck::Report> {
    worker::main()
}
