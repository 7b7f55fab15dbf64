"""Draws recall against time and against bytes from the stored results.

python benchmarks/plot_search.py
"""

import json
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).parent


def main():
    results = json.loads((HERE / "results/search.json").read_text())
    ours = sorted(results["million"].values(), key=lambda run: run["recall"])
    peer, faiss = results["tenseal"], results["faiss"]
    plain_bytes = 128 * 4 + 10 * (8 + 4)  # a float32 query; ten ids and scores
    series = {
        "nearveil": [(r["one_core"]["broker_cpu_ms"], r["bytes"], r["recall"]) for r in ours],
        "TenSEAL, tuned CKKS": [(peer["server_cpu_ms"], peer["up_bytes"] + peer["down_bytes"], 1)],
        "Download, scan on the device": [
            (results["download"]["cpu_ms"], ours[0]["download_bytes"], 1)
        ],
        "FAISS IVF, not private": [(r["cpu_ms"], plain_bytes, r["recall"]) for r in faiss],
    }
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    labels = "CPU of whoever scans, ms a search", "Bytes a search, both ways"
    for place, (axis, label) in enumerate(zip(axes, labels, strict=True)):
        for (name, points), marker in zip(series.items(), "osD^", strict=True):
            axis.plot([p[place] for p in points], [p[2] for p in points], marker=marker, label=name)
        axis.set(xscale="log", xlabel=label)
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("Recall@10")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.suptitle("One million SIFT vectors of 128 dimensions")
    figure.savefig(HERE / "search.png", dpi=110)


if __name__ == "__main__":
    main()
