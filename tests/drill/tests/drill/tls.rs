//! Each client library over verified TLS, with a password.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use drill::{
    Ledger, Process, Rig,
    rigs::{self, broker_url, unique_name},
};
use lameduck::ShutdownGate;
use lameduck_consumer::{Consumer, Source};
use tempfile::NamedTempFile;
use tokio::time::timeout;
use url::Url;

use crate::{promises::id_in, support::*};

/// Less than any client would spend on retries of its own.
const PROMPTLY: Duration = Duration::from_secs(15);

/// How a client gets in.
struct Access {
    url: Url,
    ca: PathBuf,
}

impl Access {
    fn to(url: &str) -> Result<Self> {
        let ca = PathBuf::from(broker_url("TEST_CERTIFICATES")?).join("ca.crt");
        Ok(Self { url: url.parse()?, ca })
    }

    fn from_env(variable: &str) -> Result<Self> {
        Self::to(&broker_url(variable)?)
    }

    fn password(&self) -> &str {
        self.url.password().unwrap()
    }

    fn ca_pem(&self) -> Vec<u8> {
        std::fs::read(&self.ca).unwrap()
    }

    /// A wrong password must fail the gate with `denial`, and so must a stranger's CA with its own
    /// cause. With both right, it must do the jobs and stop cleanly.
    async fn check<G: ShutdownGate>(
        &self,
        denial: &str,
        gate: impl Fn(&Self, Seen) -> Result<G>,
        publish: impl AsyncFnOnce(&[String]) -> Result<()>,
    ) -> Result<()> {
        let (seen, stranger, mut url) = (Seen::default(), another_ca()?, self.url.clone());
        url.set_password(Some("not-the-s3cret")).unwrap();
        for (access, cause) in [
            (Self { url, ca: self.ca.clone() }, denial),
            (Self { url: self.url.clone(), ca: stranger.path().into() }, "certificate"),
        ] {
            let start = Service::start(gate(&access, seen.clone())?);
            let started = timeout(PROMPTLY, start).await.context(cause.to_owned())?;
            let refusal = started.err().expect("the broker was reached").to_string();
            assert!(refusal.contains(cause), "no {cause:?} in: {refusal}");
            assert!(!refusal.contains("s3cret"), "{refusal}");
        }

        let service = Service::start(gate(self, seen.clone())?).await?;
        publish(&jobs([0; 50])).await?;
        seen.awaits(50).await?;
        service.stop().await?;
        assert_eq!(seen.sorted(), Vec::from_iter(0..50));
        Ok(())
    }

    async fn check_on<G: ShutdownGate>(
        &self,
        rig: &impl Rig,
        denial: &str,
        gate: impl Fn(&Self, Seen) -> Result<G>,
    ) -> Result<()> {
        self.check(denial, gate, async |jobs| rig.publish(jobs).await).await?;
        assert_eq!(rig.leftovers().await?, rigs::Leftovers::default());
        Ok(())
    }
}

fn another_ca() -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    let subject = ["-subj", "/CN=stranger", "-keyout", "/dev/null", "-out"];
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(["req", "-x509", "-nodes", "-newkey", "ed25519"]).args(subject).arg(file.path());
    let output = openssl.output()?;
    anyhow::ensure!(output.status.success(), "{output:?}");
    Ok(file)
}

fn noting<S: Source>(source: S, body: fn(&S::Message) -> &[u8], seen: Seen) -> impl ShutdownGate {
    Consumer::new(source).handle(async move |job, _| {
        seen.note(id_in(body(&job)));
        anyhow::Ok(())
    })
}

#[tokio::test]
async fn rabbitmq() -> Result<()> {
    use lameduck_rabbitmq::{Message, Queue, lapin};

    let _broker = crate::rabbitmq::share_broker().await;
    let rig = rigs::rabbitmq::Queue::new(rigs::rabbitmq::Kind::Classic).await?;
    let gate = |access: &Access, seen| {
        let (url, ca) = (access.url.to_string(), String::from_utf8(access.ca_pem())?);
        let dial = move || {
            let url = url.clone();
            let tls = lapin::tcp::OwnedTLSConfig { identity: None, cert_chain: Some(ca.clone()) };
            async move {
                let runtime = lapin::runtime::default_runtime()?;
                lapin::Connection::connect_with_config(&url, Default::default(), tls, runtime).await
            }
        };
        Ok(noting(Queue::connect_with(dial, &rig.name), Message::body, seen))
    };
    Access::from_env("AMQP_TLS_URL")?.check_on(&rig, "Login was refused", gate).await
}

#[tokio::test]
async fn kafka() -> Result<()> {
    use lameduck_kafka::{Message, Topics};

    let rig = rigs::kafka::Topic::new(2, rigs::kafka::Protocol::Consumer).await?;
    let address = broker_url("KAFKA_TLS_URL")?;
    let gate = |access: &Access, seen| {
        let mut config = rig.config();
        config.set("bootstrap.servers", &address).set("security.protocol", "SASL_SSL");
        config.set("ssl.ca.location", access.ca.to_string_lossy()).set("sasl.mechanism", "PLAIN");
        config.set("sasl.username", access.url.username()).set("sasl.password", access.password());
        Ok(noting(Topics::connect_with(&config, [&rig.name]), Message::body, seen))
    };
    let access = Access::to(&format!("kafka://secure:s3cret@{address}"))?;
    access.check_on(&rig, "Invalid username or password", gate).await
}

#[tokio::test]
async fn mqtt() -> Result<()> {
    use lameduck_mqtt::{Message, Subscription, rumqttc};

    let rig = rigs::mqtt::Topic::new(rigs::mqtt::Kind::Persistent, None).await?;
    let gate = |access: &Access, seen| {
        let (host, port) = (access.url.host_str().unwrap(), access.url.port().unwrap());
        let mut options = rumqttc::v5::MqttOptions::new("", host, port);
        options.set_credentials(access.url.username(), access.password());
        options.set_transport(rumqttc::Transport::tls(access.ca_pem(), None, None));
        let source = Subscription::connect_with(options, [&rig.name]).persistent(&rig.name);
        Ok(noting(source, Message::body, seen))
    };
    Access::from_env("MQTT_TLS_URL")?.check_on(&rig, "NotAuthorized", gate).await
}

#[tokio::test]
async fn nats() -> Result<()> {
    use lameduck_nats::{Message, Subject, async_nats::ConnectOptions};

    let (access, subject) = (Access::from_env("NATS_TLS_URL")?, unique_name());
    let trusting = |access: &Access| ConnectOptions::new().add_root_certificates(access.ca.clone());
    let gate = |access: &Access, seen| {
        let source = Subject::connect_with(trusting(access), &access.url, &subject);
        Ok(noting(source, Message::body, seen))
    };
    let publish = async |jobs: &[String]| {
        let (user, password) = (access.url.username().into(), access.password().into());
        let options = trusting(&access).user_and_password(user, password);
        let client = options.connect(access.url.as_str()).await?;
        for job in jobs {
            client.publish(subject.clone(), job.clone().into()).await?;
        }
        Ok(client.flush().await?)
    };
    access.check("authorization violation", gate, publish).await
}

#[tokio::test]
async fn redis() -> Result<()> {
    use lameduck_redis::{Stream, redis};

    let rig = rigs::redis::Stream::new("REDIS_URL", None).await?;
    let gate = |access: &Access, seen| {
        let tls = redis::TlsCertificates { client_tls: None, root_cert: Some(access.ca_pem()) };
        let client = redis::Client::build_with_tls(access.url.as_str(), tls)?;
        let source = Stream::connect_with(client, &rig.name, rigs::redis::GROUP);
        Ok(noting(source, |entry| entry.get("body").unwrap(), seen))
    };
    Access::from_env("REDIS_TLS_URL")?.check_on(&rig, "WRONGPASS", gate).await
}

#[tokio::test]
async fn bullmq() -> Result<()> {
    use lameduck_bullmq::{
        Queue,
        bullmq::{WorkerOptions, options::TlsCerts},
    };

    let rig = rigs::bullmq::Queue::new().await?;
    let gate = |access: &Access, seen| {
        let tls = TlsCerts { root_cert: Some(access.ca_pem()), ..Default::default() };
        let connection = rigs::bullmq::connection(access.url.as_str()).tls_certs(tls);
        let options = WorkerOptions { connection, ..Default::default() };
        let source = Queue::connect_with(options, &rig.name);
        Ok(noting(source, |job| job.data()["body"].as_str().unwrap().as_bytes(), seen))
    };
    Access::from_env("REDIS_TLS_URL")?.check_on(&rig, "WRONGPASS", gate).await
}

#[tokio::test]
async fn postgres() -> Result<()> {
    use lameduck_postgres::sqlx::{PgPool, postgres::PgConnectOptions};

    let rig = rigs::postgres::Database::new().await?;
    let gate = |access: &Access, seen: Seen| {
        let options = access.url.as_str().parse::<PgConnectOptions>()?;
        let options = options.ssl_root_cert(&access.ca).options([("search_path", &rig.schema)]);
        Ok(rig.outbox.relay(PgPool::connect_lazy_with(options)).publish(async move |record| {
            seen.note(id_in(record.payload()));
            anyhow::Ok(())
        }))
    };
    Access::from_env("DATABASE_TLS_URL")?.check_on(&rig, "password authentication", gate).await
}

#[tokio::test]
async fn a_url_alone_verifies_the_certificate_and_logs_no_password() -> Result<()> {
    for (transport, variable) in [
        ("rabbitmq", "AMQP_TLS_URL"),
        ("nats", "NATS_TLS_URL"),
        ("redis-pubsub", "REDIS_TLS_URL"),
        ("bullmq", "REDIS_TLS_URL"),
        ("outbox", "DATABASE_TLS_URL"),
    ] {
        let url = crate::promises::as_user(&broker_url(variable)?, "secure");
        let case = [&*url, "jobs", "workers", "invalid peer certificate"];
        crate::promises::bad_settings_are_named(transport, &[case]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn rabbitmq_and_nats_trust_the_systems_certificates() -> Result<()> {
    let _broker = crate::rabbitmq::share_broker().await;
    let rig = rigs::rabbitmq::Queue::new(rigs::rabbitmq::Kind::Classic).await?;
    for (transport, variable) in [("rabbitmq", "AMQP_TLS_URL"), ("nats", "NATS_TLS_URL")] {
        let (Access { url, ca }, ledger) = (Access::from_env(variable)?, Ledger::new()?);
        let arguments = rigs::arguments(transport, url.as_str(), &rig.name);
        let mut command = ledger.worker(&program(drill::Subject::Lameduck), &arguments, 1);
        let process = Process::start(command.env("SSL_CERT_FILE", ca)).await?;
        assert_exit(&process.terminate().await?, 0, "clean stop");
    }
    Ok(())
}
