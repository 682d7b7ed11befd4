//! Passes a W3C trace context on unchanged. A service that exports spans uses its OpenTelemetry
//! propagator in the same places.

use axum::http::{HeaderMap, HeaderValue};
use lameduck_postgres::Event;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// What the specification asks every service to pass on. It keeps a message's headers small.
const LONGEST_STATE: usize = 512;

#[derive(Debug)]
pub(crate) struct TraceContext {
    /// `00-{trace id}-{parent id}-{flags}`, checked.
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    pub(crate) fn of_request(headers: &HeaderMap) -> Self {
        Self::from_headers(|name| headers.get(name).map(HeaderValue::as_bytes))
    }

    /// Starts a new trace if the headers have no valid one.
    pub(crate) fn from_headers<'a>(header: impl Fn(&str) -> Option<&'a [u8]>) -> Self {
        let text = |name| str::from_utf8(header(name)?).ok();
        let Some(parent) = text(PARENT).filter(|parent| is_valid(parent)) else {
            let parent = format!("00-{:032x}-{:016x}-00", fastrand::u128(1..), fastrand::u64(1..));
            return Self { parent, state: None };
        };
        let state = text(STATE).filter(|state| state.len() <= LONGEST_STATE);
        Self { parent: parent.to_owned(), state: state.map(str::to_owned) }
    }

    pub(crate) fn id(&self) -> &str {
        &self.parent[3..35]
    }

    pub(crate) fn attach(&self, event: Event) -> Event {
        let event = event.header(PARENT, &self.parent);
        match &self.state {
            Some(state) => event.header(STATE, state),
            None => event,
        }
    }
}

fn is_valid(parent: &str) -> bool {
    let is_hex = |field: &str, digits| {
        field.len() == digits && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, digits| is_hex(field, digits) && field.bytes().any(|b| b != b'0');
    match Vec::from_iter(parent.split('-'))[..] {
        ["00", trace, span, flags] => is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef";

    fn read(parent: &str) -> TraceContext {
        TraceContext::from_headers(|name| {
            Some(if name == PARENT { parent } else { "a=1" }.as_bytes())
        })
    }

    #[test]
    fn a_valid_context_is_kept() {
        let context = read(&format!("00-{ID}-00000000000000f1-01"));
        assert_eq!((context.id(), context.state.as_deref()), (ID, Some("a=1")));
    }

    #[test]
    fn an_invalid_context_starts_a_new_trace() {
        for parent in [
            String::new(),
            format!("00-{ID}-0000000000000000-01"),
            format!("00-{}-00000000000000f1-01", ID.to_uppercase()),
            format!("00-{ID}-00000000000000f1-01-more"),
            format!("ff-{ID}-00000000000000f1-01"),
        ] {
            let context = read(&parent);
            assert!(is_valid(&context.parent) && context.parent != parent, "{parent}");
            assert_eq!(context.state, None);
        }
    }
}
