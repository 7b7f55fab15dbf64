"""A broker under load, on loopback: batching with real clients, then ten times its capacity.

python benchmarks/load.py MILLION [INDEX]

INDEX is an l2 index of MILLION/base.npy. Without it, one is built.
"""

import multiprocessing
import selectors
import socket
import sys
import time
from collections import defaultdict
from pathlib import Path

import harness
import httptools
import numpy as np
import urllib3
from prometheus_client.parser import text_string_to_metric_families

import nearveil
from nearveil.client.http.transport import HttpTransport

K = 10
SECONDS = 8
SATURATING_CONNECTIONS = 60
MOST_CONNECTIONS = 900
MOST_REQUESTS = 200_000


def main(million, index=None):
    queries = np.load(million / "queries.npy")
    with harness.scratch_folder() as folder:
        if index is None:
            harness.build(million / "base.npy", index := folder / "index.nv", "--metric", "l2")
        with harness.broker(index) as (url, broker, _):
            results = {f"clients_{n}": real_clients(url, broker, queries, n) for n in (1, 16)}
            one, many = (each["broker_cpu_ms"] for each in results.values())
            results["cpu_share_with_16"] = many / one
            requests = record(url, queries[:16])
            results["capacity"] = capacity = replay(url, broker, requests, None)
            for times in 4, 10:
                rate = times * capacity["answered_per_s"]
                results[f"{times} times"] = replay(url, broker, requests, rate)
            results["10 times, reconnecting"] = replay(url, broker, requests, rate, reconnect=True)
            start = time.perf_counter()
            nearveil.Client(url).search(queries[0], K)
            results["next_search_ms"] = (time.perf_counter() - start) * 1e3
    harness.save("load", {"k": K, **results})
    show(results)


def show(results):
    """Print the tables of load.md."""
    print("| Clients | Searches a second | Broker CPU a search | Passes a search | Time a search |")
    print("| --- " * 5 + "|")
    for count in 1, 16:
        row = results[f"clients_{count}"]
        print(
            f"| {count} | {row['searches_per_s']:.0f} | {row['broker_cpu_ms']:.1f} ms "
            f"| {row['passes_per_search']:.2f} | {latency(row)} |"
        )
    cores = results["clients_1"]["broker_cores_while_waited_for"]
    print(f"\nWith 16 clients a search costs {results['cpu_share_with_16']:.0%} of the CPU.")
    print(f"While a lone client waits, the broker uses {cores:.1f} cores.\n")
    print("| Load | Due a second | Sent | Answered | Statuses and their times | Peak memory |")
    print("| --- " * 6 + "|")
    for name in "capacity", "4 times", "10 times", "10 times, reconnecting":
        row = results[name]
        statuses = (f"{key}: {x['count']:,} in {latency(x)}" for key, x in row["statuses"].items())
        print(
            f"| {name.capitalize()} | {row['scheduled_per_s'] or row['sent_per_s']:,.0f} "
            f"| {row['sent_per_s']:,.0f} | {row['answered_per_s']:,.0f} | {'; '.join(statuses)} "
            f"| {row['broker_peak_bytes'] / 1e6:,.0f} MB |"
        )


def latency(row):
    return f"{row['median_ms']:,.0f}, {row['p99_ms']:,.0f} ms"


def real_clients(url, broker, queries, count):
    """Each client is a process that searches without a pause."""
    context = multiprocessing.get_context("spawn")
    barrier, finished = context.Barrier(count + 1), context.Queue()
    for part in np.array_split(queries, count):
        context.Process(target=search, args=(url, part, barrier, finished)).start()
    barrier.wait(120)
    before = usage(url, broker)
    barrier.wait()
    walls = np.concatenate([finished.get(timeout=120) for _ in range(count)])
    cpu, passes, seconds = usage(url, broker) - before
    return {
        "searches": len(walls),
        "searches_per_s": len(walls) / seconds,
        "broker_cpu_ms": cpu / len(walls) * 1e3,
        "passes_per_search": passes / len(walls),
        "broker_cores_while_waited_for": cpu / walls[:, 1].sum() if count == 1 else None,
        **percentiles(walls[:, 0]),
    }


def search(url, queries, barrier, finished):
    client, walls = nearveil.Client(transport := Recorder(url)), []
    client.search(queries[0], K)
    barrier.wait()
    barrier.wait()
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        transport.waited = 0
        client.search(queries[len(walls) % len(queries)], K)
        walls.append((time.perf_counter() - start, transport.waited))
    finished.put(np.array(walls))


class Recorder(HttpTransport):
    waited, requests = 0, None

    def exchange(self, request, reply_limit):
        if self.requests is not None:
            self.requests.append(request)
        start = time.perf_counter()
        reply = super().exchange(request, reply_limit)
        self.waited += time.perf_counter() - start
        return reply


def record(url, queries):
    transport = Recorder(url)
    transport.requests = []
    list(nearveil.Client(transport).search_each(queries, K))
    head = b"POST /v1/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return [memoryview(head % len(body) + body) for body in transport.requests]


def replay(url, broker, requests, per_second, reconnect=False, duration=SECONDS):
    """Send requests on a schedule that ignores the replies, or else keep the queue nearly full.

    Latency counts from the scheduled time, so it includes any wait for one of our connections.
    With `reconnect`, each request has a connection of its own.
    """
    selector, idle, latencies = selectors.DefaultSelector(), [], defaultdict(list)
    address = ("127.0.0.1", urllib3.util.parse_url(url).port)
    most = MOST_CONNECTIONS if per_second else SATURATING_CONNECTIONS
    order = np.random.default_rng(0).integers(len(requests), size=MOST_REQUESTS)
    before, own_cpu = usage(url, broker), time.process_time()
    sent, start = 0, time.perf_counter()
    while (now := time.perf_counter()) < start + duration + 30:
        while now < start + duration and sent < MOST_REQUESTS and len(selector.get_map()) < most:
            if (due := start + sent / per_second if per_second else now) > now:
                break
            (idle.pop() if idle else Line(address, selector)).begin(requests[order[sent]], due)
            sent += 1
        if now > start + duration and not selector.get_map():
            break
        for key, events in selector.select(0.001):
            if status := (line := key.data).advance(events):
                latencies[status].append(time.perf_counter() - line.due)
                if reconnect or status == "broken":
                    line.socket.close()
                else:
                    idle.append(line)
    for line in idle:
        line.socket.close()
    cpu, _, seconds = usage(url, broker) - before
    return {
        "scheduled_per_s": per_second,
        "sent_per_s": sent / duration,
        "answered_per_s": len(latencies.get(200, ())) / seconds,
        "unfinished": len(selector.get_map()),
        "statuses": {key: {"count": len(x), **percentiles(x)} for key, x in latencies.items()},
        "broker_cpu_ms": cpu / sent * 1e3,
        "broker_cores": cpu / seconds,
        "sender_cores": (time.process_time() - own_cpu) / seconds,
        "broker_peak_bytes": harness.peak_memory(broker.pid),
    }


class Line:
    """A kept connection. It sends every body whole, even after a refusal, as a browser may."""

    def __init__(self, address, selector):
        self.socket, self.selector = socket.create_connection(address), selector
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)

    def begin(self, request, due):
        self.unsent, self.due, self.status = request, due, None
        self.selector.register(self.socket, selectors.EVENT_WRITE, self)

    def advance(self, events):
        try:
            if events & selectors.EVENT_WRITE:
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
                if not self.unsent:
                    self.selector.modify(self.socket, selectors.EVENT_READ, self)
            elif data := self.socket.recv(1 << 16):
                self.parser.feed_data(data)
            else:
                self.status = "broken"
        except ConnectionError:
            self.status = "broken"
        if self.status:
            self.selector.unregister(self.socket)
        return self.status

    def on_message_complete(self):
        self.status = self.parser.get_status_code()


def usage(url, broker):
    """The broker's CPU seconds and passes over memory, and the time."""
    families = text_string_to_metric_families(
        urllib3.request("GET", f"{url}/metrics").data.decode()
    )
    passes = next(each for each in families if each.name == "nearveil_passes").samples[0].value
    return np.array([sum(broker.cpu_times()[:2]), passes, time.perf_counter()])


def percentiles(seconds):
    median, p99 = np.quantile(seconds, [0.5, 0.99]) * 1e3
    return {"median_ms": float(median), "p99_ms": float(p99)}


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
