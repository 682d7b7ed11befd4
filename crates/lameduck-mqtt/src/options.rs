use std::{fmt, time::Duration};

use fluent_uri::{Uri, component::Host};
use rumqttc::v5;

/// The most that the protocol can carry. The limit is the broker's to set: below its limit, a
/// 3.1.1 client would reconnect forever, and a version 5 broker would discard messages in silence.
pub(crate) const LARGEST_PACKET: u32 = 268_435_455;
/// A dead connection is left after two of these.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// rumqttc's options for either version of MQTT. Both convert into it.
///
/// ```
/// use lameduck_mqtt::{Options, rumqttc};
///
/// let old: Options = rumqttc::MqttOptions::new("store", "localhost", 1883).into();
/// let new: Options = rumqttc::v5::MqttOptions::new("store", "localhost", 1883).into();
/// ```
#[derive(Clone)]
pub struct Options(pub(crate) Version);

#[derive(Clone)]
pub(crate) enum Version {
    V3(Box<rumqttc::MqttOptions>),
    V5(Box<v5::MqttOptions>),
}

impl From<rumqttc::MqttOptions> for Options {
    fn from(options: rumqttc::MqttOptions) -> Self {
        Self(Version::V3(Box::new(options)))
    }
}

impl From<v5::MqttOptions> for Options {
    fn from(options: v5::MqttOptions) -> Self {
        Self(Version::V5(Box::new(options)))
    }
}

impl Options {
    /// Its errors do not quote the URL, which holds the password.
    pub(crate) fn from_url(url: &str) -> Result<Self, String> {
        let invalid = |reason: &dyn fmt::Display| format!("the MQTT URL is not valid: {reason}");
        let url = Uri::parse(url.trim()).map_err(|error| invalid(&error))?;
        if !["mqtt", "tcp"].contains(&&*url.scheme().as_str().to_ascii_lowercase()) {
            return Err(invalid(&"it must begin with mqtt:// (for TLS, use `connect_with`)"));
        } else if url.query().is_some() || url.path().len() > 1 {
            return Err(invalid(&"it takes no path or query (for options, use `connect_with`)"));
        }
        let authority = url.authority().filter(|authority| !authority.host().is_empty());
        let authority = authority.ok_or_else(|| invalid(&"it has no host"))?;
        let port = authority.port_to_u16().map_err(|_| invalid(&"its port is too large"))?;
        let host = match authority.host_parsed() {
            Host::RegName(name) => name.decode().to_string_lossy(),
            _ => authority.host().into(),
        };
        // With an empty id, the broker picks one that no other process has.
        let mut options = v5::MqttOptions::new("", host, port.unwrap_or(1883));
        options.set_keep_alive(KEEP_ALIVE);
        if let Some(login) = authority.userinfo() {
            let (user, password) = login.split_once(':').unwrap_or((login, Default::default()));
            options.set_credentials(
                user.decode().to_string_lossy(),
                password.decode().to_string_lossy(),
            );
        }
        Ok(options.into())
    }

    pub(crate) fn persistent(mut self, id: &str) -> Result<Self, String> {
        if id.is_empty() {
            return Err("a persistent session needs a client id".into());
        }
        match &mut self.0 {
            Version::V3(options) => {
                options.set_client_id(id.into()).set_clean_session(false);
            }
            Version::V5(options) => {
                let expiry = options.session_expiry_interval().unwrap_or(u32::MAX);
                options.set_client_id(id.into()).set_clean_start(false);
                options.set_session_expiry_interval(Some(expiry));
            }
        }
        Ok(self)
    }

    pub(crate) fn is_persistent(&self) -> bool {
        match &self.0 {
            Version::V3(options) => !options.clean_session(),
            Version::V5(options) => !options.clean_start(),
        }
    }

    /// Refuses what would lose messages, and sets what the drain relies on.
    pub(crate) fn prepared(mut self, in_flight: u16) -> Result<Self, String> {
        match &mut self.0 {
            Version::V3(options) => {
                let largest = LARGEST_PACKET as usize;
                options.set_manual_acks(true).set_max_packet_size(largest, largest);
            }
            Version::V5(options) => {
                if !options.clean_start() && options.session_expiry_interval().unwrap_or(0) == 0 {
                    return Err("clean_start=false keeps nothing while session_expiry_interval \
                                is not set: set it, or use `persistent`"
                        .into());
                } else if options.max_packet_size().is_some_and(|size| size < LARGEST_PACKET) {
                    return Err("with max_packet_size set, the broker discards larger messages \
                                in silence: remove it, and set the broker's own limit"
                        .into());
                }
                let (in_flight, mut network) =
                    (options.receive_maximum().unwrap_or(in_flight), options.network_options());
                network.set_tcp_nodelay(true);
                options.set_manual_acks(true).set_network_options(network);
                options.set_max_packet_size(Some(LARGEST_PACKET));
                // rumqttc sets memory aside for each id, and would use all 65,535.
                let ids = options.get_outgoing_inflight_upper_limit().unwrap_or(1_024);
                options.set_outgoing_inflight_upper_limit(ids.max(1));
                // rumqttc reports a message before it has looked its alias up.
                options.set_receive_maximum(Some(in_flight)).set_topic_alias_max(None);
            }
        }
        Ok(self)
    }
}

/// rumqttc's own shows the password.
impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("persistent", &self.is_persistent()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(url: &str) -> v5::MqttOptions {
        let Version::V5(options) = Options::from_url(url).unwrap().0 else { unreachable!() };
        *options
    }

    #[test]
    fn a_url_works_as_people_type_it() {
        assert_eq!(parsed(" MQTT://broker/\n").broker_address(), ("broker".into(), 1883));
        assert_eq!(parsed("tcp://[::1]:7").broker_address(), ("[::1]".into(), 7));
        let login = parsed("mqtt://me:p%40ss@broker").credentials().unwrap();
        assert_eq!((&*login.username, &*login.password), ("me", "p@ss"));
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in ["broker:1883", "mqtts://me:hunter2@b", "mqtt://me:hunter2@b:99999", "mqtt://"] {
            let error = Options::from_url(url).unwrap_err();
            assert!(error.contains("MQTT URL") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn settings_that_lose_messages_are_refused_by_name() {
        let refusal =
            |options: &mut v5::MqttOptions| Options::from(options.clone()).prepared(1).unwrap_err();
        let plain = || v5::MqttOptions::new("id", "broker", 1883);
        assert!(refusal(plain().set_clean_start(false)).contains("session_expiry_interval"));
        assert!(refusal(plain().set_max_packet_size(Some(1024))).contains("max_packet_size"));
        assert!(Options::from(plain()).persistent("id").unwrap().prepared(1).is_ok());
    }
}
