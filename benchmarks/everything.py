"""Times every command and public call at three sizes, each beside a peer or a machine limit.

    python benchmarks/everything.py [WORD ...]

With words, it runs the jobs whose names hold one and only prints them. Without, it runs all of
them and rewrites the table in everything.md.
"""

import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from everything_inputs import SIZES, Inputs
from everything_jobs import EVERY_SIZE, ONE_SIZE

PAGE = Path(__file__).with_suffix(".md")
HEADER = "| Job | Small | Large | Ten times | Growth | Peer or limit | Its time | Gap |"
START_UP = "python -c 'import click, numpy, polars'"
WARM_UP = "nearveil demo", "nearveil evaluate {people.all}"
"""These fill Numba's usual cache."""
REPEAT_S = 0.2
NOISE_S = 0.005
LINEAR_GROWTH = 15
"""Ten, and room for noise and for leaving the processor's cache."""


def timed(call):
    """Seconds by the wall, and of the CPU with all threads and children."""
    start, cpu = time.perf_counter(), time.process_time() + sum(os.times()[2:4])
    call()
    return time.perf_counter() - start, time.process_time() + sum(os.times()[2:4]) - cpu


def time_command(line, inputs):
    def fill(match):
        found = inputs[match[1]] if "." in match[1] else getattr(inputs, match[1])
        return shlex.join(map(str, found if isinstance(found, list) else [found]))

    words = shlex.split(re.sub(r"\{(.+?)\}", fill, line.removeprefix("cold ")))
    with tempfile.TemporaryDirectory() as empty:
        cache = {"NUMBA_CACHE_DIR": empty} if line.startswith("cold ") else {}
        program = harness.NEARVEIL if words[0] == "nearveil" else [sys.executable]
        options = {"cwd": inputs.folder, "env": os.environ | cache, "capture_output": True}
        return timed(lambda: subprocess.run([*program, *words[1:]], check=True, **options))


def time_call(call, inputs):
    """A run that had to make an input is thrown away. A short call is repeated."""
    runs = []
    while sum(wall for wall, _ in runs) < REPEAT_S:
        made = inputs.made
        run = timed(lambda: call(inputs))
        runs += [run] if inputs.made == made else []
    return tuple(map(statistics.median, zip(*runs, strict=True)))


def measure(job, peer, inputs, start_up):
    """A command starts Python and loads libraries, so a peer that is a call is charged that too."""

    def seconds(run):
        return (time_command if isinstance(run, str) else time_call)(run, inputs)

    ours, theirs = seconds(job), seconds(peer) if peer else (0, 0)
    if isinstance(job, str) and callable(peer):
        theirs = [own + more for own, more in zip(theirs, start_up, strict=True)]
    return {"s": ours[0], "cpu_s": ours[1], "peer_s": theirs[0], "peer_cpu_s": theirs[1]}


def gap(result, clock="s"):
    largest = [*result["sizes"].values()][-1]
    return largest[clock] / largest[f"peer_{clock}"] if result["peer"] else 0


def growth(small, large, tenfold):
    """Of the time beyond the small input's, which is mostly start-up."""
    return max(tenfold - small, 0) / max(large - small, large / 4, NOISE_S)


def row(name, result, clock="s"):
    times = [size[clock] for size in result["sizes"].values()]
    cells = [duration(seconds) for seconds in times] + [""] * (4 - len(times))
    if len(times) == len(SIZES):
        factor = growth(*times)
        cells[3] = f"**{factor:.0f}**" if factor > LINEAR_GROWTH else f"{factor:.0f}"
    peer_s = [*result["sizes"].values()][-1][f"peer_{clock}"]
    cells += [result["peer"], duration(peer_s), f"{gap(result, clock):.1f}"] if peer_s else [""] * 3
    return f"| {' | '.join([f'`{name}`', *cells])} |"


def duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1e3:.{seconds < 0.01:d}f} ms"


def write_table(results):
    ranked = sorted(results.items(), key=lambda pair: -gap(pair[1]))
    table = "\n".join([HEADER, "| --- " * 8 + "|", *(row(*pair) for pair in ranked)])
    PAGE.write_text(re.sub(rf"{re.escape(HEADER)}(\n\|.*)*", lambda _: table, PAGE.read_text()))


def main(words):
    results, failed = {}, []
    with harness.scratch_folder() as folder:
        sizes = {name: Inputs(folder / name, **counts) for name, counts in SIZES.items()}
        for line in WARM_UP:
            time_command(line, sizes["small"])
        start_up = min(time_command(START_UP, sizes["small"]) for _ in range(3))
        for name, (job, (peer_name, peer)) in (ONE_SIZE | EVERY_SIZE).items():
            if words and not any(word in name for word in words):
                continue
            for call in filter(callable, (job, peer)):
                call(sizes["small"])  # Imports, and loads kernels.
            try:
                measured = {
                    size: measure(job, peer, sizes[size], start_up)
                    for size in (["small"] if name in ONE_SIZE else SIZES)
                }
            except subprocess.CalledProcessError as error:
                failed.append(f"{name} failed: {error.stderr.decode()[-500:]}")
                continue
            results[name] = {"peer": peer_name, "sizes": measured}
            print("wall", row(name, results[name]))
            print("CPU ", row(name, results[name], "cpu_s"), flush=True)
    if not words:
        harness.save("everything", {"sizes": SIZES, "jobs": results})
        write_table(results)
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
