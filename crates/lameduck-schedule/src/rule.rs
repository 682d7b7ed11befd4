//! When ticks fall due. No clock.

use std::time::Duration;

use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};
use lameduck::BoxError;
use lameduck_consumer::plumbing::within;

const SHORTEST_PERIOD: Duration = Duration::from_millis(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 24 * 60 * 60);

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    Every(Duration),
    Cron(Box<Cron>, TimeZone),
}

impl Rule {
    pub(crate) fn every(period: Duration) -> Result<Self, String> {
        within("the interval", period, SHORTEST_PERIOD, LONGEST_PERIOD)?;
        Ok(Self::Every(period))
    }

    pub(crate) fn cron(expression: &str, zone: &str) -> Result<Self, String> {
        // By default, a list such as `0 2,14 * * *` would skip in spring and repeat in autumn.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser
            .parse(expression)
            .map_err(|error| format!("the cron expression {expression:?} is not valid: {error}"))?;
        let zone = TimeZone::get(zone.trim()).map_err(|_| {
            format!("the time zone {zone:?} is not an IANA name, such as Europe/Berlin or UTC")
        })?;
        Ok(Self::Cron(Box::new(cron), zone))
    }

    /// Refuses an expression that is well formed and never matches, such as 30 February.
    pub(crate) fn check_occurs(&self, now: Timestamp) -> Result<(), BoxError> {
        match (self, self.first_after(now, now)?) {
            (Self::Cron(cron, _), None) => {
                Err(format!("the cron expression {:?} matches no future time", cron.as_str())
                    .into())
            }
            _ => Ok(()),
        }
    }

    /// The first tick later than `time`, if there is one. Intervals count from `origin`.
    pub(crate) fn first_after(
        &self,
        time: Timestamp,
        origin: Timestamp,
    ) -> Result<Option<Timestamp>, BoxError> {
        match self {
            Self::Every(period) => {
                let (origin, period) = (origin.as_nanosecond(), i128::try_from(period.as_nanos())?);
                let periods = (time.as_nanosecond() - origin) / period + 1;
                Ok(Timestamp::from_nanosecond(origin + periods * period).ok())
            }
            Self::Cron(cron, zone) => {
                match cron.find_next_occurrence(&time.to_zoned_datetime(zone.clone()), false) {
                    Ok(next) => Ok(Some(next.timestamp())),
                    Err(CronError::TimeSearchLimitExceeded) => Ok(None),
                    Err(error) => Err(error.into()),
                }
            }
        }
    }

    pub(crate) fn zone(&self) -> TimeZone {
        match self {
            Self::Every(_) => TimeZone::UTC,
            Self::Cron(_, zone) => zone.clone(),
        }
    }
}
