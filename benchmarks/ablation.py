"""What data reduction and a second core each give: `python -m benchmarks.ablation DATA`."""

import sys
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import ppl
from benchmarks.posteriors import build
from benchmarks.suites import NUTS_MODELS
from ppl.graph import total


def seconds(name: str, folder: Path, **options: int) -> float:
    """The least time in chains, of five equal runs: a virtual machine's new memory can be slow."""
    model = build(name, folder)
    return min(
        ppl.sample(model, seed=1, check=False, progress=False, **options).attrs["sampling_time"]
        for _ in range(5)
    )


def main(folder: Path) -> None:
    print("| Model | Gain from data reduction | Two cores against one |\n|---|---|---|")
    gains = []
    for name in NUTS_MODELS:
        usual = seconds(name, folder)
        with patch("ppl.statements.reduced_sum", total):
            gains.append(seconds(name, folder) / usual)
        draws = int(1000 * max(1, 3 / usual))  # a run of over a second
        one, two = (seconds(name, folder, draws=draws, cores=cores) for cores in (1, 2))
        print(f"| {name} | {gains[-1]:.2g}x | {one / two:.2f}x |", flush=True)
    print(f"| Geometric mean | {geometric_mean(gains):.2g}x | |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
