//! Schedules in paused time.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use lameduck::{Lameduck, Report};
use lameduck_schedule::{
    Missed, Schedule, ScheduleGate,
    jiff::{SignedDuration, Timestamp},
};
use tokio::time::{Instant, sleep};

const HOUR: u64 = 3_600;

type Log<T> = Arc<Mutex<Vec<T>>>;

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn read<T: Clone>(log: &Log<T>) -> Vec<T> {
    log.lock().unwrap().clone()
}

/// Runs the gate, and begins the shutdown after `seconds`.
async fn run(gate: ScheduleGate, seconds: u64) -> Report {
    let duck = Lameduck::embedded().trigger(sleep(secs(seconds))).build().unwrap();
    duck.add("job", gate);
    duck.run().await
}

/// The seconds at which runs start, if the first takes `first_takes` and the others none.
async fn starts(schedule: Schedule, first_takes: u64, stop_at: u64) -> (Vec<u64>, Report) {
    let (log, began) = (Log::default(), Instant::now());
    let gate = schedule.state(log.clone()).handle(async move |_, cx| {
        cx.state().lock().unwrap().push(began.elapsed().as_secs());
        if read(cx.state()).len() == 1 {
            sleep(secs(first_takes)).await;
        }
        anyhow::Ok(())
    });
    let report = run(gate, stop_at).await;
    (read(&log), report)
}

fn every_ten() -> Schedule {
    Schedule::every(secs(10))
}

fn from(origin: &str, schedule: Schedule) -> Schedule {
    let (origin, began) = (origin.parse::<Timestamp>().unwrap(), Instant::now());
    schedule.clock(move || origin + began.elapsed())
}

/// The local times at which a cron schedule in Berlin really runs.
async fn in_berlin(expression: &str, origin: &str, hours: u64) -> Vec<String> {
    let (log, began, start) =
        (Log::default(), Instant::now(), origin.parse::<Timestamp>().unwrap());
    let schedule = from(origin, Schedule::cron(expression, "Europe/Berlin"));
    let gate = schedule.state(log.clone()).handle(async move |tick, cx| {
        let now = (start + began.elapsed()).in_tz("Europe/Berlin")?;
        assert_eq!(&now, tick.due());
        cx.state().lock().unwrap().push(now.strftime("%d %H:%M%:z").to_string());
        anyhow::Ok(())
    });
    assert!(run(gate, hours * HOUR - 1).await.is_clean());
    read(&log)
}

#[tokio::test(start_paused = true)]
async fn an_interval_keeps_its_rate_however_long_a_run_takes() {
    assert_eq!(starts(every_ten(), 7, 35).await.0, [10, 20, 30]);
    assert_eq!(starts(every_ten().at_start(), 7, 25).await.0, [0, 10, 20]);
}

#[tokio::test(start_paused = true)]
async fn by_default_runs_do_not_overlap_and_missed_ticks_do_not_burst() {
    assert_eq!(starts(every_ten(), 35, 65).await.0, [10, 50, 60]);
}

#[tokio::test(start_paused = true)]
async fn missed_ticks_can_be_made_up_for() {
    assert_eq!(starts(every_ten().missed(Missed::RunOnce), 35, 55).await.0, [10, 45, 50]);
    assert_eq!(starts(every_ten().missed(Missed::RunAll), 35, 55).await.0, [10, 45, 45, 45, 50]);
}

#[tokio::test(start_paused = true)]
async fn runs_can_overlap() {
    assert_eq!(starts(every_ten().concurrency(2), 25, 45).await.0, [10, 20, 30, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_run_is_awaited_and_a_tick_due_during_the_shutdown_is_skipped() {
    for schedule in [every_ten().concurrency(2), every_ten().missed(Missed::RunAll)] {
        let (starts, report) = starts(schedule, 22, 15).await;
        assert_eq!((starts, report.phases.drain), (vec![10], secs(17)));
        assert!(report.is_clean() && report.gates[0].summary.finished == 1, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_tick_does_not_delay_the_exit() {
    let began = Instant::now();
    let (starts, report) =
        starts(from("2030-06-01T00:00Z", Schedule::cron("@yearly", "UTC")), 0, 5).await;
    assert!(starts.is_empty() && report.is_clean(), "{report}");
    assert_eq!(began.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_outlives_the_deadline_is_named() {
    let (_, report) = starts(from("2030-06-01T00:00Z", every_ten()), HOUR, 15).await;
    assert_eq!(report.exit_code(), 1);
    assert!(report.to_string().contains("the run due at 2030-06-01T00:00:10"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn the_schedule_goes_on_after_an_error_a_panic_and_a_timeout() {
    let (log, began) = (Log::default(), Instant::now());
    let gate = every_ten().timeout(secs(3)).state(log.clone()).handle(async move |_, cx| {
        cx.state().lock().unwrap().push(began.elapsed().as_secs());
        match began.elapsed().as_secs() {
            10 => anyhow::bail!("no database"),
            20 => panic!("no row"),
            30 => std::future::pending().await,
            _ => Ok(()),
        }
    });
    assert!(run(gate, 45).await.is_clean());
    assert_eq!(read(&log), [10, 20, 30, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_long_job_stops_at_a_checkpoint_and_resumes_in_the_next_process() {
    let exported = Log::<usize>::default();
    let export = || {
        Schedule::every(secs(HOUR)).at_start().state(exported.clone()).handle(async |_, cx| {
            for page in read(cx.state()).len()..100 {
                cx.checkpoint()?;
                sleep(secs(2)).await;
                cx.state().lock().unwrap().push(page);
            }
            anyhow::Ok(())
        })
    };
    let first = run(export(), 81).await;
    assert!(first.is_clean() && first.gates[0].summary.returned == 1, "{first}");
    assert_eq!((read(&exported).len(), first.phases.drain), (41, secs(1)));

    assert_eq!(run(export(), 200).await.gates[0].summary.finished, 1);
    assert_eq!(read(&exported), Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn a_time_that_spring_skips_runs_right_after_the_gap() {
    let runs = in_berlin("30 2 * * *", "2030-03-30T00:00+01:00", 72).await;
    assert_eq!(runs, ["30 02:30+01:00", "31 03:00+02:00", "01 02:30+02:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_time_that_autumn_repeats_runs_once() {
    let runs = in_berlin("30 2 * * *", "2030-10-26T00:00+02:00", 72).await;
    assert_eq!(runs, ["26 02:30+02:00", "27 02:30+02:00", "28 02:30+01:00"]);
    // Nor does a process that starts between the two run it again.
    assert_eq!(in_berlin("30 2 * * *", "2030-10-27T02:45+02:00", 26).await, ["28 02:30+01:00"]);
}

#[tokio::test(start_paused = true)]
async fn each_time_in_a_list_runs_once_on_the_days_of_both_changes() {
    let spring = in_berlin("0 2,14 * * *", "2030-03-31T00:00+01:00", 20).await;
    assert_eq!(spring, ["31 03:00+02:00", "31 14:00+02:00"]);
    let autumn = in_berlin("0 2,14 * * *", "2030-10-27T00:00+02:00", 20).await;
    assert_eq!(autumn, ["27 02:00+02:00", "27 14:00+01:00"]);
}

#[tokio::test(start_paused = true)]
async fn an_hourly_job_runs_once_in_each_real_hour_of_both_changes() {
    let spring = in_berlin("0 * * * *", "2030-03-31T00:30+01:00", 3).await;
    assert_eq!(spring, ["31 01:00+01:00", "31 03:00+02:00", "31 04:00+02:00"]);
    let autumn = in_berlin("0 * * * *", "2030-10-27T01:30+02:00", 3).await;
    assert_eq!(autumn, ["27 02:00+02:00", "27 02:00+01:00", "27 03:00+01:00"]);
}

#[tokio::test(start_paused = true)]
async fn a_wall_clock_that_is_set_neither_repeats_nor_bursts() {
    for (step, expected) in [(-60, vec![60, 180, 240]), (6_000, vec![60, 100, 120, 180, 240])] {
        let (offset, began) = (Arc::new(AtomicI64::new(0)), Instant::now());
        let seen = offset.clone();
        let schedule = Schedule::cron("* * * * *", "UTC").clock(move || {
            Timestamp::UNIX_EPOCH + began.elapsed() + SignedDuration::from_secs(seen.load(SeqCst))
        });
        let set = async {
            sleep(secs(95)).await;
            offset.store(step, SeqCst);
        };
        assert_eq!(tokio::join!(starts(schedule, 0, 250), set).0.0, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_expression_that_runs_out_leaves_the_process_running() {
    let once = from("2030-06-01T00:00Z", Schedule::cron("5 0 0 1 6 * 2030", "UTC"));
    let (starts, report) = starts(once, 0, 60).await;
    assert!(starts == [5] && report.is_clean() && report.phases.run == secs(60), "{report}");
}

#[tokio::test(start_paused = true)]
async fn spaces_and_letter_case_do_not_matter() {
    let schedule = Schedule::cron(" 1  2 * jun sat\n", " europe/berlin ");
    assert_eq!(starts(from("2030-06-01T00:00Z", schedule), 0, 100).await.0, [60]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_setting_is_refused_at_start_up_by_name() {
    for (schedule, named) in [
        (Schedule::cron("61 * * * *", "UTC"), r#"expression "61 * * * *" is not valid"#),
        (Schedule::cron("", "UTC"), r#"expression "" is not valid"#),
        (Schedule::cron("0 0 30 2 *", "UTC"), r#""0 0 30 2 *" matches no future time"#),
        (Schedule::cron("@daily", "Europe/Atlantis"), r#"time zone "Europe/Atlantis""#),
        (Schedule::cron("@daily", ""), r#"time zone """#),
        (Schedule::every(Duration::ZERO), "the interval is 0ns"),
        (Schedule::every(Duration::MAX), "the interval is"),
        (every_ten().concurrency(0), "concurrency is 0"),
    ] {
        let (starts, report) = starts(schedule.at_start(), 0, 60).await;
        assert!(starts.is_empty() && report.phases.run.is_zero(), "{report}");
        assert!(report.exit_code() == 1 && report.to_string().contains(named), "{report}");
    }
}
