use std::{
    io::{self, Write},
    process::{self, Termination},
    sync::{Arc, mpsc},
    thread,
};

use tokio::{runtime::Handle, time::sleep_until};

use crate::{duck::Shared, lock};

/// Makes sure that the process is gone within the budget, once the shutdown has begun.
pub(super) async fn guard(shared: &Arc<Shared>, service: &Handle) {
    let settings = shared.lifecycle.settings;
    let signalled = shared.lifecycle.tracker.beginning().await.at;
    stand_in_for_run(shared, service);

    let budget = settings.drain + settings.close;
    sleep_until(signalled + budget - settings.exit_margin()).await;

    // A gate's lock or standard error may be stuck, so another thread has the last word.
    let (said, heard) = mpsc::channel::<()>();
    let shared = Arc::clone(shared);
    let _ = thread::Builder::new().spawn(move || {
        let (step, work) = (shared.lifecycle.step(), shared.lifecycle.outstanding());
        let _ = writeln!(io::stderr(), "lameduck: the {budget:?} budget ran out in {step}; {work}");
        drop(said);
    });
    let _ = heard.recv_timeout(settings.exit_margin() / 2);
    // Not `process::exit`, whose handlers can block as well.
    signal_hook::low_level::exit(1);
}

/// If the user's set-up has not reached `run`, stops what it started and ends the process.
fn stand_in_for_run(shared: &Arc<Shared>, service: &Handle) {
    let Some(plan) = lock(&shared.plan).take() else { return };
    let (shared, service) = (Arc::clone(shared), service.clone());
    // Should there be no thread to be had, the budget still ends the process.
    let _ = thread::Builder::new().name("lameduck-stop".into()).spawn(move || {
        let report = service.block_on(shared.lifecycle.run(plan));
        let code = report.exit_code();
        report.report();
        process::exit(code.into());
    });
}
