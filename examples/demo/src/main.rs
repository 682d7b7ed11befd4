//! Restarts workers under load, first with a plain loop and then with lameduck.

use std::process::ExitCode;

use drill::{
    Drill, Figures, Program, Rig, Subject,
    rigs::rabbitmq::{Kind, Queue},
};

const RESTARTS: usize = 10;

fn main() -> ExitCode {
    drill::main(async || {
        let plain = restart(&Queue::new(Kind::Quorum).await?, Subject::Plain).await?;
        let lameduck = restart(&Queue::new(Kind::Quorum).await?, Subject::Lameduck).await?;
        println!("\nRabbitMQ quorum queue, 3 workers, jobs of 20 to 300 ms\n");
        print!("{}", drill::table([("plain lapin loop", &plain), ("lameduck", &lameduck)]));
        lameduck.ensure_perfect()
    })
}

async fn restart(rig: &impl Rig, subject: Subject) -> anyhow::Result<Figures> {
    let mut count = 0;
    let progress = |exit: &drill::Exit| {
        count += 1;
        let (pid, took) = (exit.pid, exit.took());
        println!("{subject:?} {count:>2}/{RESTARTS}: worker {pid} left {took:.0?} after SIGTERM");
    };
    Drill::new(Program::current(subject)?, RESTARTS).run(rig, progress).await
}
