//! The signal thread and the watchdog, against programs that misbehave.

use drill::{Exit, Process, Signal, Subject};
use tokio::process::Command;

use crate::support::*;

fn scenario(name: &str) -> Command {
    let mut command = program(Subject::Scenario).command();
    command.arg(name);
    command
}

async fn terminate_on_a_short_budget(name: &str, prints: Option<&str>) -> Result<Exit> {
    let mut process = Process::start(on_a_short_budget(&mut scenario(name))).await?;
    process.signal(Signal::SIGTERM)?;
    if let Some(line) = prints {
        process.prints(line).await?;
    }
    process.exit().await.inspect(assert_within_short_budget)
}

#[tokio::test]
async fn a_blocked_runtime_is_ended_and_its_work_named() -> Result<()> {
    let exit = terminate_on_a_short_budget("blocked-runtime", None).await?;
    assert_exit(&exit, 1, "budget ran out in the drain; crunch has 2 unfinished");
    Ok(())
}

#[tokio::test]
async fn a_hook_that_hangs_or_blocks_is_named_and_the_next_still_runs() -> Result<()> {
    let exit = terminate_on_a_short_budget("hung-hook", Some("closed")).await?;
    assert_exit(&exit, 1, "close hung: timed out");
    let exit = terminate_on_a_short_budget("blocking-hook", Some("closed")).await?;
    assert_exit(&exit, 1, "close blocking: timed out");
    Ok(())
}

#[tokio::test]
async fn the_watchdog_outlasts_main() -> Result<()> {
    let exit = terminate_on_a_short_budget("spawn-blocking", Some("closed")).await?;
    assert_exit(&exit, 1, "`spawn_blocking`");
    Ok(())
}

#[tokio::test]
async fn a_full_standard_error_does_not_stop_the_watchdog() -> Result<()> {
    let mut process = Process::spawn_unread(on_a_short_budget(&mut scenario("full-stderr")))?;
    process.prints("ready").await?;
    let exit = process.terminate().await.inspect(assert_within_short_budget)?;
    assert_eq!(exit.code, Some(1));
    Ok(())
}

#[tokio::test]
async fn buffered_logs_and_the_summary_are_all_written() -> Result<()> {
    for (more, code, summary) in [(None, 0, " clean stop"), (Some("endless"), 1, " unclean stop")] {
        let mut command = scenario("buffered-logs");
        command.args(more).env("SHUTDOWN_DRAIN_TIMEOUT_MS", "500");
        let exit = Process::start(&mut command).await?.terminate().await?;
        let lines = |text| exit.log.lines().filter(move |line| line.contains(text));
        assert_eq!((exit.code, lines("exported").count()), (Some(code), 1_000));
        assert_eq!(lines(summary).filter(|line| line.contains("lifecycle")).count(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_signal_during_set_up_closes_what_was_opened() -> Result<()> {
    for name in ["stalled-set-up", "blocked-set-up"] {
        assert_exit(&terminate_on_a_short_budget(name, Some("closed")).await?, 0, "");
    }
    Ok(())
}

#[tokio::test]
async fn a_second_ctrl_c_exits_130() -> Result<()> {
    let mut process = Process::start(&mut scenario("endless-work")).await?;
    process.signal(Signal::SIGINT)?;
    process.prints("stopping").await?;
    process.signal(Signal::SIGINT)?;
    assert_exit(&process.exit().await?, 130, "");
    Ok(())
}

#[tokio::test]
async fn a_second_sigterm_changes_nothing() -> Result<()> {
    let mut process = Process::start(on_a_short_budget(&mut scenario("endless-work"))).await?;
    process.signal(Signal::SIGTERM)?;
    process.prints("stopping").await?;
    assert_exit(&process.terminate().await?, 1, "export: missed the deadline with 1 unfinished");
    Ok(())
}

#[tokio::test]
async fn set_up_mistakes_are_named() -> Result<()> {
    let exit = Process::spawn(&mut scenario("two-owners"))?.exit().await?;
    assert_exit(&exit, 1, "another Lameduck owns the signals");
    let mut garbled = scenario("endless-work");
    let exit = Process::spawn(garbled.env("SHUTDOWN_DRAIN_TIMEOUT_MS", "abc"))?.exit().await?;
    assert_exit(&exit, 1, "SHUTDOWN_DRAIN_TIMEOUT_MS=\"abc\" is not a whole number");
    Ok(())
}
