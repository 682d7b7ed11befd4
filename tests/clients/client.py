"""Calls the worker with grpcio or http.client. `run` describes the input and output."""

import http.client
import json
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.wrappers_pb2 import StringValue

Call = Callable[[str], str]

RETRY_POLICY = {
    "maxAttempts": 3,
    "initialBackoff": "0.1s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"],
}


def over_grpc(channel: grpc.Channel) -> Call:
    do = channel.unary_unary(
        "/drill.Work/Do", StringValue.SerializeToString, StringValue.FromString
    )
    return lambda job: do(StringValue(value=job)).value


def over_grpc_with_retries(address: str) -> Call:
    config = {"methodConfig": [{"name": [{}], "retryPolicy": RETRY_POLICY}]}
    options = [("grpc.service_config", json.dumps(config))]
    return over_grpc(grpc.insecure_channel(address, options))


def over_http(address: str) -> Call:
    """Keeps connections alive, and neither retries nor checks one before using it."""
    idle: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()

    def call(job: str) -> str:
        try:
            connection = idle.get_nowait()
        except queue.Empty:
            connection = http.client.HTTPConnection(address)
        connection.request("POST", "/work", job.encode())
        response = connection.getresponse()
        reply = response.read().decode()
        idle.put(connection)
        if response.status != 200:
            raise http.client.HTTPException(f"status {response.status}")
        return reply

    return call


def main(protocol: str, address: str) -> None:
    call = {
        "grpc": lambda: over_grpc(grpc.insecure_channel(address)),
        "grpc-retrying": lambda: over_grpc_with_retries(address),
        "http": lambda: over_http(address),
    }[protocol]()
    printing = threading.Lock()

    def run(job: str) -> None:
        try:
            outcome = f"ok {call(job)}"
        except grpc.RpcError as error:
            outcome = f"failed {error.code().name} {error.details()!r}"
        except (OSError, http.client.HTTPException) as error:
            outcome = f"failed {error!r}"
        with printing:
            print(job.split()[0], outcome, flush=True)

    print("ready", flush=True)
    with ThreadPoolExecutor(max_workers=256) as threads:
        for line in sys.stdin:
            threads.submit(run, line.strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
