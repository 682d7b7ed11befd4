use std::{
    fs::File,
    io::Write,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail};

/// The file in which every worker records its jobs.
#[derive(Debug)]
pub struct Journal(File);

impl Journal {
    /// Opens `path` for appending.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        Ok(Self(file.with_context(|| format!("opening the journal {}", path.display()))?))
    }

    /// Does the job `ID MILLIS [MODE [UNTIL]]`, and returns its ID. From the time `UNTIL` on, it
    /// neither fails nor panics.
    pub async fn work<'a>(&self, job: &'a [u8]) -> anyhow::Result<&'a str> {
        let mut words = str::from_utf8(job)?.split_whitespace();
        let (Some(id), Some(millis), mode) = (words.next(), words.next(), words.next()) else {
            bail!("a job is `ID MILLIS [MODE]`");
        };
        let duration = Duration::from_millis(millis.parse().context("MILLIS is not a number")?);

        self.record("start", id)?;
        if mode == Some("block") {
            std::thread::sleep(duration);
        } else if !duration.is_zero() {
            tokio::time::sleep(duration).await;
        }
        let until =
            words.next().map_or(Ok(i64::MAX), str::parse).context("UNTIL is not a number")?;
        match mode.filter(|_| unix_micros() < until) {
            Some("fail") => bail!("the job asked to fail"),
            Some("panic") => panic!("the job asked to panic"),
            _ => self.record("done", id).map(|()| id),
        }
    }

    fn record(&self, event: &str, id: &str) -> anyhow::Result<()> {
        // One write, so that lines from several processes never mix.
        let line = format!("{event} {id} {} {}\n", unix_micros(), std::process::id());
        Ok((&self.0).write_all(line.as_bytes())?)
    }
}

/// The journal's clock.
pub fn unix_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}
