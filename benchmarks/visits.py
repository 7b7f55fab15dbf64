"""Times logs to per-user profiles, beside pandas and zat, and a browser history from a cold start.

    python benchmarks/visits.py [--rounds N] [PART ...]

Each part generates its log in the temporary folder (25 GB at most) and updates its own results.
`--rounds 2 squid zeek csv` repeats the comparison with pandas in under three minutes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness

HERE = Path(__file__).parent
ROUNDS = 3
FORMATS = ("squid", "zeek", "csv")
PARTS = ("history", *FORMATS, *(f"{kind}-100m" for kind in FORMATS))


def run(*command):
    """What a fresh process printed, its seconds by the wall and the CPU, and its peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - start
    return output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def measure(commands, rounds):
    """The contenders take turns, so that a busy moment slows them alike."""
    runs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(run(*command))
    results = {}
    for name, made in runs.items():
        _, seconds, cpu, peaks = zip(*made, strict=True)
        results[name] = {
            "median_s": statistics.median(seconds),
            "seconds": seconds,
            "cpu_seconds": cpu,
            "peak_bytes": max(peaks),
        }
    return results, {output for made in runs.values() for output, *_ in made}


def generate(kind, path, rows):
    """In a process of its own, since a child's peak memory starts at its parent's."""
    run(sys.executable, HERE / "visit_logs.py", kind, path, str(rows))
    os.sync()  # Otherwise the first contender shares its cores with the writing.


def history(folder, rounds):
    generate("chrome", path := folder / "History", 100_000)
    commands = {name: [*harness.NEARVEIL, name, path] for name in ("visits", "profile")}
    return measure(commands, rounds)[0]


def profiles(folder, kind, large, rounds):
    log, hosts = folder / "log", folder / "hosts.csv"
    generate(kind, log, 100_000_000 if large else 10_000_000)
    generate("hosts", hosts, 0)
    tools = ["nearveil"] if large else ["nearveil", "pandas"]
    job = sys.executable, HERE / "visit_jobs.py"
    commands = {tool: [*job, tool, kind, log, hosts] for tool in tools}
    results, answers = measure(commands, 1 if large else rounds)
    if len(answers) != 1:
        sys.exit(f"the tools disagree on {kind}: {answers}")
    return {"log_bytes": log.stat().st_size, **results}


def main(parts, rounds):
    results = harness.load("visits").get("parts", {})
    for part in parts:
        kind, _, large = part.partition("-")
        with harness.scratch_folder() as folder:
            if kind == "history":
                results[part] = history(folder, rounds)
            else:
                results[part] = profiles(folder, kind, large, rounds)
        print(part, results[part], flush=True)
        harness.save("visits", {"parts": results})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="runs of each tool")
    main(**vars(parser.parse_args()))
