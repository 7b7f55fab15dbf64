"""Our server beside Granian, on loopback: which limits each keeps, and what a request costs it.

python benchmarks/servers.py INDEX QUERIES.npy

Both run the same application. Granian is no dependency of the project, so install it first.
"""

import asyncio
import http.client
import os
import select
import signal
import socket
import statistics
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import harness
import load
import numpy as np
import psutil
import trustme

from nearveil import Broker, Index
from nearveil.web import server
from nearveil.web.app import create_app
from nearveil.web.policy import Policy

SERVERS = ("ours", "granian")
ROUNDS, SECONDS = 3, 2
REFUSALS_PER_SECOND = 1_500
# The limits are tried at a tenth of their usual times, and with few connections.
SHORT = Policy(patience_seconds=1, idle_seconds=7.5, connections=50)
GET = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /v1/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10000\r\n\r\n"


def main(index, queries):
    with harness.scratch_folder():
        results = {name: limits(name, index) for name in SERVERS}
        for name, figures in costs(index, np.load(queries)[:16]).items():
            results[name] |= figures
    harness.save("servers", results)
    print("| Trial | " + " | ".join(results) + " |\n" + "| --- " * (len(results) + 1) + "|")
    for trial in results["ours"]:
        print(f"| {trial} | " + " | ".join(each[trial] for each in results.values()) + " |")


def costs(index, queries):
    """The servers take turns, so that any other work on the machine falls on each alike."""
    runs = {name: defaultdict(list) for name in SERVERS}
    with ExitStack() as stack:
        usual = {name: stack.enter_context(running(name, index, "usual")) for name in SERVERS}
        full = {name: stack.enter_context(running(name, index, "full")) for name in SERVERS}
        requests = load.record(usual["ours"][0], queries)
        for url, _ in full.values():
            stack.enter_context(socket.create_connection(address_of(url))).sendall(requests[0])
        trials = {
            "An answer, at capacity": (usual, None, False),
            "A refusal": (full, REFUSALS_PER_SECOND, False),
            "A refusal on a new connection": (full, REFUSALS_PER_SECOND, True),
        }
        for _ in range(ROUNDS):
            for trial, (brokers, rate, reconnect) in trials.items():
                for name, (url, process) in brokers.items():
                    run = load.replay(url, process, requests, rate, reconnect, SECONDS)
                    runs[name][trial].append(run)
    return {name: {key: cost(each) for key, each in runs[name].items()} for name in SERVERS}


def cost(runs):
    cpu = statistics.median(run["broker_cpu_ms"] for run in runs)
    broken = sum(run["statuses"].get("broken", {"count": 0})["count"] for run in runs)
    sent = sum(run["sent_per_s"] * SECONDS for run in runs)
    return f"{cpu:.2f} ms of CPU" + f"; {broken / sent:.0%} met a closed connection" * bool(broken)


def limits(name, index):
    found = {}
    with running(name, index, "short") as (url, process), ExitStack() as stack:

        def connect(data=b""):
            connection = stack.enter_context(socket.create_connection(address_of(url)))
            connection.sendall(data)
            return connection

        found["Headers of 17 KB"] = fate(connect(GET + b"a: " + b"x" * 17_000 + b"\r\n\r\n"))
        found["Headers that stall"] = fate(connect(GET))
        found["A body that stalls"] = fate(connect(POST + b"x"))
        found["An idle connection"] = fate(answered(connect(GET + b"\r\n")), 9)
        reader = connect(b"GET /v1/manifest HTTP/1.1\r\nHost: localhost\r\n\r\n")
        time.sleep(4)
        is_held = reader.getsockname() in peers(process)
        found["A reader that stalls"] = "Open after 4 s" if is_held else "Closed"
        reader.close()
        pipeline = connect((GET + b"\r\n") * 100)
        time.sleep(0.5)
        found["100 pipelined requests"] = f"{pipeline.recv(1 << 20).count(b'200 OK')} answered"
        crowd = [connect(POST) for _ in range(200)]
        time.sleep(0.5)
        found["200 unfinished requests"] = f"{len(peers(process))} connections held"
        for connection in crowd:
            connection.close()
        searching = answered(connect(GET + b"\r\n"))
        process.terminate()
        time.sleep(0.4)
        with suppress(OSError):
            searching.sendall(GET + b"\r\n")
        found["A search's second request, during a stop"] = fate(searching).split(" after")[0]
    with (
        running(name, index, "tls") as (url, _),
        socket.create_connection(address_of(url)) as silent,
    ):
        found["A TLS handshake that stalls"] = fate(silent, 12)
    return found


def answered(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
    return connection


def fate(connection, seconds=4):
    start = time.perf_counter()
    if not select.select([connection], [], [], seconds)[0]:
        return f"Open after {seconds} s"
    status = ""
    with suppress(ConnectionError):
        status = connection.recv(1 << 16)[9:12].decode()
    return f"{status or 'Closed'} after {time.perf_counter() - start:.0f} s"


def peers(process):
    return [tuple(each.raddr) for each in process.net_connections() if each.raddr]


def address_of(url):
    return "127.0.0.1", int(url.rpartition(":")[2])


@contextmanager
def running(name, index, setting):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    process = psutil.Popen([sys.executable, __file__, "--serve", name, index, setting, str(port)])
    try:
        while not process.net_connections():
            time.sleep(0.1)
            if process.poll() is not None:
                sys.exit(f"The server {name!r} did not start.")
        time.sleep(0.5)
        yield f"http://127.0.0.1:{port}", process
    finally:
        process.kill()
        process.wait()


def serve(name, index, setting, port):
    bytes(8 << 20)  # As the command does, so that large blocks are not mapped anew each time.
    broker, policy = Broker(Index.open(index)), SHORT if setting in ("short", "tls") else Policy()
    broker.warm_up()
    if setting == "short":
        broker.manifest = lambda: bytes(30_000_000)  # More than any socket's buffers hold.
    if setting == "full":  # One query stays in the queue for good, so all others are refused.
        broker.answer, policy = lambda request: threading.Event().wait(), Policy(queue=1)
    app, pem = create_app(broker, policy), None
    if setting == "tls":
        pem = Path(os.environ["NEARVEIL_CACHE"], "server.pem")
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    if name == "ours":
        tls = pem and server.load_tls(pem, None)
        server.serve(app, "127.0.0.1", int(port), lambda url: None, policy, tls)
    else:
        serve_on_granian(app, policy, int(port), pem)


def serve_on_granian(app, policy, port, pem):
    """Its embedded server, on a thread, since a broker's index lives in the calling process."""
    from granian.constants import HTTPModes, Interfaces
    from granian.http import HTTP1Settings
    from granian.server.embed.asyncio import Server

    async def run():
        granian = Server(
            app,
            port=port,
            interface=Interfaces.ASGINL,
            http=HTTPModes.http1,
            websockets=False,
            backlog=2048,
            backpressure=policy.connections,
            http1_settings=HTTP1Settings(
                header_read_timeout=int(policy.patience_seconds * 1000),
                # Its one buffer bounds the headers, and also each read of a body.
                **({"max_buffer_size": 16 << 10} if policy is SHORT else {}),
            ),
            log_enabled=False,
            ssl_cert=pem,
            ssl_key=pem,
        )
        loop = asyncio.get_running_loop()
        stops.append(lambda: loop.call_soon_threadsafe(granian.stop))
        await granian.serve()

    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops[0]())
    (thread := threading.Thread(target=asyncio.run, args=[run()])).start()
    thread.join()


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1] == "--serve" else main(*sys.argv[1:])
