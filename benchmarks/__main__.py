"""Run ppl and its peers side by side, check every answer, and print Markdown tables."""

import argparse
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from benchmarks import results, runner
from benchmarks.cases import BASELINE, CASES, OURS, PEERS, SUITES, Case
from benchmarks.comparisons import arrange
from benchmarks.diagnostics import elements, summarise
from benchmarks.inputs import NOT_IN_POSTERIORDB, Sources
from benchmarks.job import Job, Record
from benchmarks.report import report
from benchmarks.verdicts import CLEAN_SECONDS, REFERENCE

JOB_LIMIT = 300  # seconds, for the cases that are not fits


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    listing = "; ".join(f"{k}: {', '.join(c.name for c in cases)}" for k, cases in SUITES.items())
    parser = argparse.ArgumentParser("python -m benchmarks", None, __doc__, f"Suites. {listing}")
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="suites, cases, or all; with none, only report")
    add("--posteriordb", type=_existing, metavar="DIR", help="a checkout of stan-dev/posteriordb")
    add("--sunspots", type=_existing, metavar="FILE", help="SILSO's monthly series")
    add("--peers", nargs="*", choices=PEERS, help="may be empty; default: all that are installed")
    add(
        "--peer-python", type=_python, default=sys.executable, help="the interpreter with the peers"
    )
    add("--baseline", type=_python, metavar="PYTHON", help="an interpreter with another ppl")
    add("--seeds", type=int, default=1, metavar="N", help="seeds 1 to N (default: 1)")
    add("--limit", type=float, default=CLEAN_SECONDS, help="seconds for a fit (default: 40)")
    add("--out", type=Path, metavar="FILE", help="keeps the results; what it has is not run again")
    add("--again", nargs="+", default=(), choices=(OURS, BASELINE, *PEERS), help="measure anew")
    add("--chart", type=Path, metavar="FILE", help="draw the headline ratios as a PNG")
    args = parser.parse_args(arguments)
    args.sources = Sources(args.posteriordb, args.sunspots)
    if unknown := [name for name in args.names if name not in {"all", *SUITES, *CASES}]:
        parser.error(f"{unknown[0]!r} is not a suite or a case; --help lists them")
    if not args.names and not (args.out and args.out.exists()):
        parser.error("name what to run, or give --out a results file to report")
    if args.seeds < 1 or not args.limit > 0:
        parser.error("--seeds and --limit must be positive")
    for path in filter(None, [args.out, args.chart]):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} for {path.name}")
    args.cases = _cases(args.names, monthly=bool(args.sunspots))
    for case in args.cases:
        if case.source == "monthly" and not args.sunspots:
            parser.error(f"{case.name} needs --sunspots; {case.name}_yearly does not")
        if case.source not in NOT_IN_POSTERIORDB and not (
            args.posteriordb and args.sources.description(case.source).exists()
        ):
            parser.error(f"{case.name} needs --posteriordb, a checkout that has {case.source}")
    return args


def _existing(name: str) -> Path:
    if not Path(name).exists():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return Path(name).resolve()


def _python(name: str) -> str:
    if not (found := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return os.path.abspath(found)  # to follow its link would leave the virtual environment


def _cases(names: Sequence[str], monthly: bool) -> list[Case]:
    """A suite has the monthly sunspots or the yearly ones, and never both."""
    unused = "yearly" if monthly else "monthly"
    return [
        case
        for suite, cases in SUITES.items()
        for case in cases
        if case.name in names or ({suite, "all"} & set(names) and case.source != unused)
    ]


def _interpreters(args: argparse.Namespace) -> dict[str, str]:
    wanted = [
        peer
        for peer in (PEERS if args.peers is None else args.peers)
        if any(peer in case.peers for case in args.cases)
    ]
    peers = runner.installed(wanted, args.peer_python)
    if missing := ", ".join(peer for peer in wanted if peer not in peers):
        message = f"Not installed for {args.peer_python}: {missing}. See benchmarks/README.md."
        if args.peers:
            raise SystemExit(message)
        print(message, file=sys.stderr)
    baseline = {BASELINE: args.baseline} if args.baseline else {}
    return {OURS: sys.executable} | baseline | dict.fromkeys(peers, args.peer_python)


def _is_settled(job: Job, record: Record | None) -> bool:
    """A failure is tried again, and so is a run that a shorter limit stopped."""
    return (
        bool(record) and "error" not in record and record.get("timed_out", job.limit) >= job.limit
    )


def measure(args: argparse.Namespace, found: results.Results) -> None:
    pythons = _interpreters(args)
    jobs = [
        Job(case, engine, seed, args.limit if case.is_fit else JOB_LIMIT, args.sources)
        for seed in range(1, args.seeds + 1)
        for case in args.cases
        for engine in pythons
        if engine in (OURS, BASELINE, *case.peers)
    ]
    jobs = [
        job
        for job in jobs
        if job.engine in args.again
        or not _is_settled(job, found.get((job.case.name, job.engine, job.seed)))
    ]
    for case in args.cases:
        is_new = case.is_fit and case.sampler == "auto" and (case.name, REFERENCE, 0) not in found
        if is_new and (draws := args.sources.reference(case.source)):
            label = {"case": case.name, "engine": REFERENCE, "seed": 0}
            results.add(found, label | summarise(draws), args.out)
    with closing(runner.run(jobs, pythons)) as answers:
        for count, (job, record) in enumerate(answers, 1):
            if "draws" in record:
                record |= summarise(elements(record.pop("draws")))
            log = record.pop("log", "")
            label = {"case": job.case.name, "engine": job.engine, "seed": job.seed}
            results.add(found, label | record, args.out)
            shown = ("seconds", "ess", "rhat", "divergences", "ok", "timed_out")
            figures = "".join(f", {key} {record[key]:.4g}" for key in shown if key in record)
            who = f"{count}/{len(jobs)} {job.case.name}, {job.engine}, seed {job.seed}"
            print(f"{who}{figures}\n{log}".rstrip(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse(arguments)
    found = results.read(args.out)
    with suppress(KeyboardInterrupt):  # report what there is
        measure(args, found)
    table = arrange(found.values())
    names = [case.name for case in args.cases] or table
    print(report({name: table[name] for name in names if name in table}))
    if args.chart:
        from benchmarks.chart import draw

        draw(table, args.chart)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped
    main()
