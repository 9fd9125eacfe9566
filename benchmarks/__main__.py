"""Run ppl and its peers side by side, check every answer, and print Markdown tables."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import results, suites
from benchmarks.job import Record
from benchmarks.report import report
from benchmarks.runner import Runner


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("data", nargs="?", type=Path, help="holds posteriordb/ and data/; omit to only read --out")
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(suites.SUITES)} (default: all)")
    add("--models", nargs="+", choices=suites.MODELS, metavar="MODEL", help="%(choices)s")
    add("--engines", nargs="+", choices=suites.ENGINES, default=suites.ENGINES)
    add("--seeds", type=int, default=3, help="default: %(default)s")
    add("--timeout", type=float, default=15, help="seconds for a peer's run (default: %(default)s)")
    add("--out", type=Path, help="a JSON results file; new measurements are merged into it")
    add("--chart", type=Path, help="draw the headline ratios to this PNG file")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(suites.SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(suites.SUITES)}")
    if args.data and not (args.data / "posteriordb").is_dir():
        parser.error(f"{args.data} has no posteriordb folder")
    if not args.data and not (args.out and args.out.exists()):
        parser.error("give the data folder, or an existing results file with --out")
    args.suites = args.suites or list(suites.SUITES)
    return args


def main() -> None:
    args = parse()
    old = results.read(args.out)
    new: list[Record] = []
    if args.data:
        with tempfile.TemporaryDirectory() as scratch:
            runner = Runner(args.data.resolve(), args.seeds, Path(scratch), args.timeout)
            for record in suites.run(runner, args.suites, args.models, args.engines):
                new.append(record)
                if args.out:  # as it goes, so that an interrupted run is not lost
                    results.write(args.out, results.merge(old, new))
    records = results.merge(old, new)
    print(report([r for r in records if not args.models or r["model"] in args.models], args.suites))
    if args.chart:
        from benchmarks.chart import draw

        draw(records, args.chart)


if __name__ == "__main__":
    main()
