"""How many requests of one report the relay makes durable each second, on one core.

python benchmarks/relay.py [SECONDS]
"""

import asyncio
import os
import re
import subprocess
import sys
import time

import msgspec
import numpy as np
import psutil
from harness import NEARVEIL, save, scratch_folder
from starlette.requests import Request
from starlette.responses import Response

from nearveil import Broker, Index, create_app, limits
from nearveil.ads.reporting import REPORT_BYTES, REPORTS_PATH, Notice
from nearveil.counting.sealing import new_key, public_key
from nearveil.counting.wire import Batch
from nearveil.web.server import serving

CONNECTIONS = 1, 16, 64, 256
HEAD = f"POST {REPORTS_PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {REPORT_BYTES}\r\n\r\n"


class Tally:
    """Stands in for the ledger, and opens nothing, so that it leaves the machine to the relay."""

    def __init__(self):
        self.notice, self.batches = msgspec.json.encode(Notice(public_key(new_key()))), {}

    async def __call__(self, scope, receive, send):
        if body := await Request(scope, receive).body():
            batch = msgspec.msgpack.decode(body, type=Batch)
            self.batches[batch.id] = len(batch.reports)
        await Response(b"" if body else self.notice)(scope, receive, send)


async def load(port, connections, seconds):
    """Each connection sends its next report as soon as the last is accepted."""
    end, waits = time.perf_counter() + seconds, []

    async def device():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < end:
            writer.write(HEAD.encode() + os.urandom(REPORT_BYTES))
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204")
            waits.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(device() for _ in range(connections)))
    return waits


def measure(relay, seconds):
    port = int(re.search(r":(\d+)$", relay.stderr.readline())[1])
    for connections in CONNECTIONS:
        start, cpu = time.perf_counter(), sum(relay.cpu_times()[:2])
        waits = asyncio.run(load(port, connections, seconds))
        yield {
            "connections": connections,
            "accepted": len(waits),
            "per_second": round(len(waits) / (time.perf_counter() - start)),
            "per_cpu_second": round(len(waits) / (sum(relay.cpu_times()[:2]) - cpu)),
            "median_ms": round(1000 * float(np.median(waits)), 1),
        }


def main(folder, seconds):
    (folder / "token").write_text("t" * 16)
    with (
        serving(create_app(Broker(Index.build(np.eye(4))))) as broker,
        serving(tally := Tally()) as ledger,
    ):
        options = ["--broker", broker, "--ledger", ledger, "--port", "0"]
        options += ["--token-file", folder / "token", "--store", folder / "relay.db"]
        one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        command = [*one_core, *NEARVEIL, "relay", *options]
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as relay:
            try:
                rows = list(measure(relay, seconds))
                time.sleep(3)
            finally:
                relay.terminate()
    accepted = sum(row["accepted"] for row in rows)
    assert sum(tally.batches.values()) == accepted - accepted % limits.USUAL_BATCH
    return rows


if __name__ == "__main__":
    with scratch_folder() as folder:
        rows = main(folder, float(sys.argv[1]) if sys.argv[1:] else 10)
    print(*rows, sep="\n")
    save("relay", {"rows": rows})
