"""Plots the times in a results file of `benchmarks.peers`."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.peer_summary import OURS, by_table

STYLES = {
    "gpuforest": ("gpuforest", "o", "#d55e00"),
    "gpuforest-cuda": ("gpuforest, CUDA", "*", "#d55e00"),
    "intelex": ("scikit-learn-intelex", "s", "#0072b2"),
    "sklearn": ("scikit-learn", "^", "#555555"),
    "sklearn-native": ("scikit-learn, native categories", "v", "#aaaaaa"),
    "ydf": ("YDF", "D", "#009e73"),
    "cuml": ("cuML", "P", "#cc79a7"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.plot", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("out", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    tables = {table: runs for table, runs in by_table(results["runs"]).items() if OURS in runs}
    if not tables:
        parser.error(f"{arguments.results} has no run of {OURS}.")

    figure = Figure(figsize=(9, 1.8 + 0.28 * len(tables)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, title in zip(panels, ("Fit", "Predict"), strict=True):
        measure = f"{title.lower()}_seconds"
        for name, (label, marker, colour) in STYLES.items():
            points = [
                (runs[name][measure] / runs[OURS][measure], place)
                for place, runs in enumerate(tables.values())
                if name in runs
            ]
            if points:
                panel.plot(*zip(*points, strict=True), marker, color=colour, label=label, alpha=0.85)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.set_xlabel(f"{title} time over gpuforest's on the CPU")
        panel.grid(color="#e8e8e8")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(tables)), list(tables))
    panels[0].set_ylim(len(tables) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    settings, hardware = results["settings"], ", ".join(dict.fromkeys(results["machine"]["devices"].values()))
    figure.suptitle(f"{settings['trees']} full-depth trees; {hardware}; threads: {settings['threads']}")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuforest"}):
        figure.savefig(arguments.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
