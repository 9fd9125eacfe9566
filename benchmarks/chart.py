"""One picture of the headline ratios: a panel per measure, a bar per model."""

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.comparisons import HEADLINES
from benchmarks.job import Record
from benchmarks.report import number

AHEAD, BEHIND = "#2a6fb0", "#c8553d"


def draw(records: list[Record], path: Path) -> None:
    panels = {comparison: comparison.ratios(records) for comparison in HEADLINES}
    every = [ratio for ratios in panels.values() for ratio in ratios.values()]
    if not every:
        raise SystemExit("The chart needs the nuts suite's results for ppl and at least one peer.")
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for ax, (comparison, ratios) in zip(axes, panels.items(), strict=True):
        for row, model in enumerate(comparison.models):
            if ratio := ratios.get(model):
                ax.barh(row, ratio - 1, left=1, height=0.6, color=AHEAD if ratio >= 1 else BEHIND)
                ax.text(max(ratio, 1) * 1.1, row, f"{number(ratio)}x", va="center")
        mean = f"\ngeometric mean {number(geometric_mean(ratios.values()))}x" if ratios else ""
        ax.set_title(comparison.title.removesuffix(" (s)") + mean, loc="left", fontsize=11)
        ax.set_yticks(range(len(comparison.models)), comparison.models)
        ax.set(xscale="log", xlim=(min(*every, 1) * 0.8, max(*every, 1) * 3))
        ax.xaxis.set_major_formatter("{x:g}x")
        ax.axvline(1, color="0.3", linewidth=1)
        ax.tick_params(which="both", left=False, labelbottom=False)
        ax.tick_params(labelbottom=True)
        ax.spines[["top", "right", "left"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.supxlabel("Speed of ppl over the best peer for that model (log scale)", fontsize=10)
    figure.savefig(path, dpi=150)
