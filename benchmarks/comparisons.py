"""From records to each engine's figures for a case, and from those to ratios."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from benchmarks.cases import BASELINE, CASES, OURS
from benchmarks.engines import CHAINS, DRAWS
from benchmarks.job import Record
from benchmarks.verdicts import judge

type Runs = list[Record]  # one engine's on one case, a record for each seed
type Engines = dict[str, Runs]
type Table = dict[str, Engines]  # by case


def arrange(records: Iterable[Record]) -> Table:
    by_case = defaultdict(list)
    for record in records:
        by_case[record["case"]].append(record)
    table: Table = {}
    for name in CASES:
        for record in judge(by_case[name]):
            table.setdefault(name, {}).setdefault(record["engine"], []).append(record)
    return table


def speed(runs: Runs, clock: str = "seconds", per_ess: bool = True) -> float:
    """The median ESS a second, or runs a second. A run with a fault has a speed of zero."""
    speeds = [0 if r["fault"] else (r.get("ess", 1) if per_ess else 1) / r[clock] for r in runs]
    return median(speeds or [0])


@dataclass(frozen=True)
class Ratio:
    value: float
    peer: str
    is_bound: bool = False  # the peer timed out, so the true ratio is larger


def against_best_peer(engines: Engines, per_ess: bool = True) -> Ratio | None:
    """None if ppl has no speed, or if no peer has one and none timed out."""
    ours = speed(engines.get(OURS, []), per_ess=per_ess)
    peers = {name: runs for name, runs in engines.items() if name not in (OURS, BASELINE)}
    speeds = {name: speed(runs, per_ess=per_ess) for name, runs in peers.items()}
    if not ours or not peers:
        return None
    if speeds[best := max(speeds, key=speeds.__getitem__)]:
        return Ratio(ours / speeds[best], best)
    limits = [
        (r["timed_out"], r["engine"]) for rs in peers.values() for r in rs if "timed_out" in r
    ]
    if not limits:
        return None
    # As if it had finished just at the limit, with every draw independent.
    limit, peer = min(limits)
    work = CHAINS * DRAWS if per_ess and CASES[peers[peer][0]["case"]].is_fit else 1
    return Ratio(ours / (work / limit), peer, is_bound=True)
