use std::{ffi::OsString, time::Duration};

use crate::SetupError;

/// Far above any real grace period, and far below where time arithmetic overflows.
const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const KUBERNETES_NOTICE: Duration = Duration::from_secs(5);

/// The time budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) drain: Duration,
    pub(crate) close: Duration,
    pub(crate) notice: Option<Duration>,
    under_kubernetes: bool,
}

impl Settings {
    pub(crate) fn new() -> Self {
        let zero = Duration::ZERO;
        Self { drain: zero, close: zero, notice: None, under_kubernetes: false }
            .within(Duration::from_secs(30))
    }

    /// Splits a grace period as 30 s is split: 25 s to drain, 3 s to close and 2 s to spare.
    pub(crate) fn within(self, grace: Duration) -> Self {
        let close = (grace / 10).min(Duration::from_secs(10));
        let spare = (grace / 15).min(Duration::from_secs(2));
        Self { drain: grace - close - spare, close, ..self }
    }

    pub(crate) fn overridden_by(
        self,
        variable: impl Fn(&'static str) -> Option<OsString>,
    ) -> Result<Self, SetupError> {
        let millis = |name| {
            let value = variable(name).unwrap_or_default().to_string_lossy().into_owned();
            match value.trim() {
                "" => Ok(None),
                number => match number.parse() {
                    Ok(millis) => Ok(Some(Duration::from_millis(millis))),
                    Err(_) => Err(SetupError::Variable { name, value }),
                },
            }
        };
        Ok(Self {
            drain: millis("SHUTDOWN_DRAIN_TIMEOUT_MS")?.unwrap_or(self.drain),
            close: millis("SHUTDOWN_CLOSE_TIMEOUT_MS")?.unwrap_or(self.close),
            notice: millis("SHUTDOWN_NOTICE_MS")?.or(self.notice),
            under_kubernetes: variable("KUBERNETES_SERVICE_HOST").is_some_and(|h| !h.is_empty()),
        })
    }

    pub(crate) fn validated(self) -> Result<Self, SetupError> {
        for (setting, value) in [
            ("drain timeout (SHUTDOWN_DRAIN_TIMEOUT_MS)", self.drain),
            ("close timeout (SHUTDOWN_CLOSE_TIMEOUT_MS)", self.close),
        ] {
            if !(Duration::from_millis(1)..=LONGEST).contains(&value) {
                return Err(SetupError::OutOfRange { setting, value });
            }
        }
        match self.notice {
            Some(notice) if notice >= expiring_after(self.drain) => {
                Err(SetupError::NoticeTooLong { notice, drain: self.drain })
            }
            _ => Ok(self),
        }
    }

    pub(crate) fn notice(&self, has_server: bool) -> Duration {
        let implied = has_server && self.under_kubernetes;
        let default = implied.then(|| KUBERNETES_NOTICE.min(self.drain / 4));
        self.notice.or(default).unwrap_or_default()
    }

    /// The watchdog acts this long before the budget ends, and the close steps end as long before
    /// that, so that the process is gone in time either way.
    pub(crate) fn exit_margin(&self) -> Duration {
        (self.close / 10).min(Duration::from_millis(100))
    }
}

/// How long after the signal *expiring* fires, for a deadline that is `deadline` after it.
pub(crate) fn expiring_after(deadline: Duration) -> Duration {
    deadline - (deadline / 10).min(Duration::from_secs(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Settings, SetupError> {
        let variable = |name| variables.iter().find(|v| v.0 == name).map(|v| v.1.into());
        Settings::new().overridden_by(variable)?.validated()
    }

    #[test]
    fn budgets_fit_their_grace_period() {
        let default = Settings::new();
        assert_eq!((default.drain.as_millis(), default.close.as_millis()), (25_000, 3_000));
        for grace in [1, 10, 90, 3600].map(Duration::from_secs) {
            let settings = default.within(grace).validated().unwrap();
            assert!(settings.drain + settings.close < grace);
            assert!(settings.drain > grace * 4 / 5);
        }
    }

    #[test]
    fn spaces_and_empty_variables_are_harmless() {
        let typed = [("SHUTDOWN_DRAIN_TIMEOUT_MS", " 900\n"), ("SHUTDOWN_CLOSE_TIMEOUT_MS", "")];
        let expected = Settings { drain: Duration::from_millis(900), ..Settings::new() };
        assert_eq!(read(&typed).unwrap(), expected);
    }

    #[test]
    fn bad_values_are_refused_by_name() {
        for (name, value) in [
            ("SHUTDOWN_DRAIN_TIMEOUT_MS", "abc"),
            ("SHUTDOWN_DRAIN_TIMEOUT_MS", "25s"),
            ("SHUTDOWN_DRAIN_TIMEOUT_MS", "18446744073709551615"),
            ("SHUTDOWN_CLOSE_TIMEOUT_MS", "-1"),
            ("SHUTDOWN_CLOSE_TIMEOUT_MS", "0"),
            ("SHUTDOWN_NOTICE_MS", "25000"),
            ("SHUTDOWN_NOTICE_MS", "23000"),
        ] {
            let error = read(&[(name, value)]).unwrap_err().to_string();
            assert!(error.contains(name), "{error}");
        }
    }

    #[test]
    fn only_a_server_under_kubernetes_gets_a_notice_by_default() {
        let pod = ("KUBERNETES_SERVICE_HOST", "kubernetes.default");
        assert_eq!(read(&[pod]).unwrap().notice(true), KUBERNETES_NOTICE);
        assert_eq!(read(&[pod]).unwrap().notice(false), Duration::ZERO);
        assert_eq!(read(&[]).unwrap().notice(true), Duration::ZERO);
        let short = read(&[pod, ("SHUTDOWN_DRAIN_TIMEOUT_MS", "4000")]).unwrap();
        assert_eq!(short.notice(true), Duration::from_secs(1));
    }
}
