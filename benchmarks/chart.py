"""One picture of the headline: a bar for each posterior."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import EASY, HARD
from benchmarks.comparisons import Table, against_best_peer
from benchmarks.report import times

AHEAD, BEHIND = "#2a6fb0", "#c8553d"


def draw(table: Table, path: Path) -> None:
    names = [case.name for case in EASY + HARD if case.identified and case.name in table]
    ratios = {name: ratio for name in names if (ratio := against_best_peer(table[name]))}
    if not ratios:
        raise SystemExit("The chart needs a posterior that both ppl and a peer have run.")
    ratios = dict(sorted(ratios.items(), key=lambda item: item[1].value))
    figure = Figure(figsize=(8, 1.4 + 0.22 * len(ratios)), layout="constrained")
    ax = figure.subplots()
    for row, ratio in enumerate(ratios.values()):
        colour, alpha = AHEAD if ratio.value >= 1 else BEHIND, 0.4 if ratio.is_bound else 1
        ax.barh(row, ratio.value - 1, left=1, height=0.7, color=colour, alpha=alpha)
        ax.text(max(ratio.value, 1) * 1.08, row, f"{times(ratio)} {ratio.peer}", va="center")
    values = [1, *(ratio.value for ratio in ratios.values())]
    ax.set(xscale="log", xlim=(min(values) * 0.8, max(values) * 5))
    ax.set_title("Smallest ESS per second, from model text to trace", loc="left")
    left_out = f"{len(names) - len(ratios)} of {len(names)} posteriors have no ratio"
    ax.set_xlabel(f"ppl over the best peer. Pale: the peer timed out. {left_out}.")
    ax.set_yticks(range(len(ratios)), list(ratios))
    ax.xaxis.set_major_formatter("{x:,g}x")
    ax.axvline(1, color="0.3", linewidth=1)
    ax.tick_params(which="both", left=False)
    ax.tick_params(which="minor", labelbottom=False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=150)
