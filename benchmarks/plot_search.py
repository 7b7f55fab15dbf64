"""Draws recall against time and against bytes from the stored results.

python benchmarks/plot_search.py
"""

import json
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent


def main():
    results = json.loads((HERE / "results/search.json").read_text())
    versus = json.loads((HERE / "results/versus.json").read_text())
    peer, faiss = versus["defaults"]["tenseal"], results["faiss"]

    def points(release):
        runs = (versus[case][release] for case in ("defaults", "higher"))
        return [(run["broker_pinned_ms"], run["bytes"], run["recall"]) for run in runs]

    plain_bytes = 128 * 4 + 10 * (8 + 4)  # a float32 query; ten ids and scores
    series = {
        "nearveil": points("current"),
        "nearveil 0.1.0": points("released"),
        "TenSEAL, tuned CKKS": [(peer["server_cpu_ms"], peer["up_bytes"] + peer["down_bytes"], 1)],
        "Download and scan": [(results["download"]["cpu_ms"], 128e6, 1)],
        "FAISS IVF, not private": [(r["cpu_ms"], plain_bytes, r["recall"]) for r in faiss],
    }
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    labels = "CPU of whoever scans, ms a search", "Bytes a search, both ways"
    for place, (axis, label) in enumerate(zip(axes, labels, strict=True)):
        for (name, own), marker in zip(series.items(), "ovsD^", strict=True):
            axis.plot([p[place] for p in own], [p[2] for p in own], marker=marker, label=name)
        axis.set(xscale="log", xlabel=label)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("Recall@10")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.suptitle("One million SIFT vectors of 128 dimensions")
    figure.savefig(HERE / "search.png", dpi=110)


if __name__ == "__main__":
    main()
