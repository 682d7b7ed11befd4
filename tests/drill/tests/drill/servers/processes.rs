//! Servers in processes of their own.

use drill::{
    Ledger, Rig, Signal, Subject,
    rigs::{
        Leftovers,
        rabbitmq::{Kind, Queue},
    },
    servers::{Balancer, Caller, Client, Instance, Protocol},
};
use tokio::{net::TcpListener, process::Command, sync::watch, time::sleep};

use super::*;

const PAST_THE_CUTOFF: Duration = Duration::from_millis(400);

/// While `deaf`, keeps the server's output from the first caller, until that caller has sent
/// `late_job`. So the job is ahead of the caller's answer to the GOAWAY.
async fn relay(
    listener: TcpListener,
    server: SocketAddr,
    deaf: watch::Sender<bool>,
    late_job: &'static str,
) -> Result<()> {
    let (mut from_caller, mut to_caller) = listener.accept().await?.0.into_split();
    let (mut from_server, mut to_server) = TcpStream::connect(server).await?.into_split();
    let up = async {
        let (mut sent, mut chunk) = (String::new(), [0; 4096]);
        while let Ok(count @ 1..) = from_caller.read(&mut chunk).await {
            to_server.write_all(&chunk[..count]).await?;
            sent += &String::from_utf8_lossy(&chunk[..count]);
            deaf.send_if_modified(|deaf| sent.contains(late_job) && std::mem::take(deaf));
        }
        to_server.shutdown().await
    };
    let down = async {
        let (mut deaf, mut chunk) = (deaf.subscribe(), [0; 4096]);
        while let Ok(count @ 1..) = from_server.read(&mut chunk).await {
            drop(deaf.wait_for(|deaf| !deaf).await);
            to_caller.write_all(&chunk[..count]).await?;
        }
        to_caller.shutdown().await
    };
    let later_callers = async {
        while let Ok((mut caller, _)) = listener.accept().await {
            let mut server = TcpStream::connect(server).await?;
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut caller, &mut server).await },
            );
        }
        anyhow::Ok(())
    };
    tokio::join!(up, down, later_callers).2
}

/// Makes a call reach a worker after its cutoff. Gives the call's error, or else that a peer ran it.
async fn call_after_the_cutoff(client: Client) -> Result<Result<()>> {
    let (ledger, balancer) = (Ledger::new()?, Balancer::start(Duration::ZERO).await?);
    let program = program(Subject::Lameduck);
    let start = async || Instance::start(&program, Protocol::Grpc, &ledger, Duration::ZERO).await;
    let (mut leaving, peer) = (start().await?, start().await?);
    balancer.add(&leaving).await?;
    balancer.add(&peer).await?;
    let (listener, deaf) = (TcpListener::bind("127.0.0.1:0").await?, watch::Sender::new(false));
    let address = listener.local_addr()?;
    tokio::spawn(relay(listener, balancer.address, deaf.clone(), "777777 0"));
    let caller = Caller::connect(client, address).await?;

    let late = async {
        ledger.awaits(1, |entry| entry.id == 0).await?;
        deaf.send_replace(true);
        leaving.process.signal(Signal::SIGTERM)?;
        port_closes(leaving.port.address).await?;
        sleep(PAST_THE_CUTOFF).await;
        patiently("the late call", caller.call(777_777, 0)).await
    };
    let ((), outcome) = tokio::try_join!(caller.call(0, 3000), late)?;
    assert_exit(&leaving.process.exit().await?, 0, "grpc finished 1 and returned 1");
    let ran = ledger.entries()?.into_iter().filter(|entry| entry.id == 777_777 && !entry.done);
    let expected = Vec::from_iter(outcome.is_ok().then_some(peer.process.pid));
    assert_eq!(Vec::from_iter(ran.map(|entry| entry.pid)), expected);
    Ok(outcome)
}

#[tokio::test]
async fn a_call_after_the_cutoff_is_unavailable_and_a_retry_reaches_a_peer() -> Result<()> {
    let (default, with_policy, with_layer) = tokio::try_join!(
        call_after_the_cutoff(Client::PythonGrpc),
        call_after_the_cutoff(Client::PythonGrpcRetrying),
        call_after_the_cutoff(Client::RustGrpc),
    )?;
    assert_eq!(default.unwrap_err().to_string(), "failed UNAVAILABLE 'shutting down'");
    with_policy.and(with_layer)
}

#[tokio::test]
async fn a_request_and_a_job_both_finish_before_the_pool_closes() -> Result<()> {
    let _broker = crate::rabbitmq::share_broker().await;
    let (queue, ledger) = (Queue::new(Kind::Quorum).await?, Ledger::new()?);
    let arguments = ["whole-service", "http", "--source", &queue.name].map(String::from);
    let mut service =
        Instance::launch(&mut ledger.worker(&program(Subject::Scenario), &arguments, 1)).await?;
    let (api, probes) = (service.port.address, service.probes.address);
    assert_has(&fetch(probes, "/readyz").await?, &["200 OK"]);

    let mut late = send(api, "POST /work HTTP/1.1\r\n").await?;
    queue.publish(&["1 3000".to_owned()]).await?;
    let mut request = send(api, "POST /work HTTP/1.1\r\ncontent-length: 6\r\n\r\n0 2000").await?;
    ledger.awaits(2, |entry| !entry.done).await?;
    service.process.signal(Signal::SIGTERM)?;
    port_closes(api).await?;
    assert_has(&fetch(probes, "/readyz").await?, &["503"]);
    assert_has(&read_rest(&mut late).await?, &["503", "never-ran"]);
    assert_has(&fetch(probes, "/livez").await?, &["200 OK"]);
    assert_has(&read_rest(&mut request).await?, &["200 OK"]);

    assert_exit(&service.process.exit().await?, 0, "");
    let done = Vec::from_iter(ledger.entries()?.into_iter().filter(|e| e.done).map(|e| e.id));
    assert_eq!(done, [0, 1, 999], "the request, the job and the pool");
    assert_eq!(queue.leftovers().await?, Leftovers::default());
    Ok(())
}

#[tokio::test]
async fn running_out_of_descriptors_costs_only_the_callers_that_do_not_fit() -> Result<()> {
    for client in [Client::RustTcp, Client::RustHttp, Client::RustGrpcBare] {
        let (ledger, transport) = (Ledger::new()?, [format!("{:?}", client.protocol())]);
        let worker = ledger.worker(&program(Subject::Lameduck), &transport, 1).into_std();
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"ulimit -n 40 && exec "$@""#, "sh"]);
        limited.arg(worker.get_program()).args(worker.get_args());
        limited.envs(worker.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let server = Instance::launch(&mut limited).await?;
        let address = server.port.address;
        let bystander = Caller::connect(client, address).await?;
        bystander.call(0, 0).await?;

        let mut crowd = Vec::new();
        for _ in 0..60 {
            crowd.push(send(address, "").await?);
        }
        assert_eq!(read_rest(crowd.last_mut().unwrap()).await?, "");
        server.process.logs("Too many open files").await?;
        bystander.call(1, 0).await?;
        for mut caller in crowd {
            caller.shutdown().await?;
            read_rest(&mut caller).await?;
        }
        Caller::connect(client, address).await?.call(2, 0).await?;
        assert_exit(&server.process.terminate().await?, 0, "finished 3");
    }
    Ok(())
}
