"""The results as Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean, median

from benchmarks.cases import BASELINE, CASES, CLASSIC, EASY, HARD, OURS, PEERS, Case
from benchmarks.comparisons import Engines, Ratio, Runs, Table, against_best_peer, speed

SMALL = ("eight_schools", "sunspots", "sunspots_yearly", "dugongs", "rats")
RELIABLE = 0.9  # the share of seeds on which a posterior must be clean
CLOCKS = {"seconds": "ESS per second, text to trace", "in_chains": "ESS per second in the chains"}


def report(table: Table) -> str:
    def having(cases: Iterable[Case]) -> Table:
        return {case.name: table[case.name] for case in cases if case.name in table}

    posteriors = having(EASY + HARD)
    identified = having(case for case in EASY + HARD if case.identified)
    sections = {
        "Clean fits": [*_clean_counts(table), *_fits(posteriors)],
        "Smallest ESS per second, from model text to trace": _ess_speeds(identified, summary=True),
        "Seconds from a new small model to its trace": _seconds(having(map(CASES.get, SMALL))),
        "Gibbs and Metropolis on one core: smallest ESS per second": _ess_speeds(
            having(case for case in CLASSIC if case.is_fit)
        ),
        "Other jobs, in seconds": [
            *_seconds(having(case for case in CASES.values() if not case.is_fit)),
            *_growth(table),
        ],
        "Speed over the baseline": _over_baseline(table),
        "Checks": _checks(table),
    }
    parts = {title: list(blocks) for title, blocks in sections.items()}
    return "\n\n".join("\n\n".join([f"## {t}", *blocks]) for t, blocks in parts.items() if blocks)


def number(x: float) -> str:
    """Three significant figures."""
    return f"{float(f'{x:.3g}'):,.0f}" if x >= 100 else f"{x:.3g}"


def times(ratio: Ratio) -> str:
    return f"{'over ' if ratio.is_bound else ''}{number(ratio.value)}x"


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        lines = [header, ["---"] * len(header), *rows]
        yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _engines(table: Table) -> list[str]:
    return [name for name in (OURS, BASELINE, *PEERS) if any(name in row for row in table.values())]


def _by_engine(
    table: Table, cell: Callable[[Runs], str], last: Callable[[Engines], str] | None = None
) -> Iterator[str]:
    engines = _engines(table)
    rows = [
        [CASES[name].title or name]
        + [cell(row[engine]) if engine in row else "" for engine in engines]
        + ([last(row)] if last else [])
        for name, row in table.items()
    ]
    return _markdown(["Case", *engines, *(["Against the best peer"] if last else [])], rows)


def _unless_faulty(runs: Runs, figure: Callable[[], str]) -> str:
    """The figure, with how many seeds had a fault; or the fault alone, if most had one."""
    faults = Counter(r["fault"] for r in runs if r["fault"])
    if faults.total() == len(runs):
        return ", ".join(faults)
    told = ", ".join(f"{fault} on {count} of {len(runs)}" for fault, count in faults.items())
    if not speed(runs):
        return told
    return f"{figure()} ({told})" if told else figure()


def _ratio(row: Engines, per_ess: bool = True) -> str:
    if ratio := against_best_peer(row, per_ess):
        return f"{times(ratio)} {ratio.peer}"
    if OURS not in row or not row.keys() - {OURS, BASELINE}:
        return ""
    return "no peer has a speed" if speed(row[OURS]) else "ppl has no speed"


def _clean_counts(table: Table) -> Iterator[str]:
    rows = []
    for label, cases in ("Easy", EASY), ("Hard and identified", HARD):
        part = {c.name: table[c.name] for c in cases if c.identified and c.name in table}
        for engine in _engines(part):
            clean = [[r["clean"] for r in row[engine]] for row in part.values() if engine in row]
            reliable = sum(sum(seeds) >= RELIABLE * len(seeds) for seeds in clean)
            fits = f"{sum(map(sum, clean))} of {sum(map(len, clean))}"
            rows.append([label, engine, f"{reliable} of {len(clean)}", fits])
    return _markdown(["Posteriors", "Engine", "Clean on 90% of seeds", "Clean fits"], rows)


def _fits(table: Table) -> Iterator[str]:
    def cell(runs: Runs) -> str:
        if not (ended := [r for r in runs if "ess" in r]):
            return _unless_faulty(runs, str)
        seconds, ess, rhat, divergences = (
            median(r[key] for r in ended) for key in ("seconds", "ess", "rhat", "divergences")
        )
        figures = f"{number(seconds)} s, {ess:,.0f}, {rhat:.3f}, {divergences:,.0f}"
        return f"{sum(r['clean'] for r in runs)}/{len(runs)}: {figures}"

    if table:
        yield "Clean seeds, then the median time, smallest ESS, largest R-hat and divergences:"
    yield from _by_engine(table, cell)


def _ess_speeds(table: Table, summary: bool = False) -> Iterator[str]:
    def cell(runs: Runs) -> str:
        return _unless_faulty(runs, lambda: number(speed(runs)))

    yield from _by_engine(table, cell, _ratio)
    ratios = {name: ratio for name, row in table.items() if (ratio := against_best_peer(row))}
    if not summary:
        return
    lines = []
    measured = {name: ratio for name, ratio in ratios.items() if not ratio.is_bound}
    hard = {name: ratio for name, ratio in measured.items() if CASES[name] in HARD}
    parts = {"Where ppl and a peer both converged": measured, "On the hard ones of those": hard}
    for label, part in parts.items():
        if part:
            mean = geometric_mean(ratio.value for ratio in part.values())
            least = min(part, key=lambda name: part[name].value)
            lines.append(
                f"- {label} ({len(part)}): **{number(mean)}x** in the geometric mean, "
                f"and {times(part[least])} on the worst, {least}."
            )
    if bounded := [name for name in ratios if name not in measured]:
        mean = geometric_mean(ratio.value for ratio in ratios.values())
        lines.append(
            f"- The peer timed out on {', '.join(bounded)}. There it is credited with an ESS of "
            f"4,000 at the time limit. With those bounds the mean is over {number(mean)}x."
        )
    for reason in "no peer has a speed", "ppl has no speed":
        if names := [name for name, row in table.items() if _ratio(row) == reason]:
            lines.append(f"- Left out of the means, as {reason}: {', '.join(names)}.")
    if lines:
        yield "\n".join(lines)


def _seconds(table: Table) -> Iterator[str]:
    def cell(runs: Runs) -> str:
        notes = [r["note"] for r in runs if "note" in r][:1]
        return _unless_faulty(
            runs, lambda: "; ".join([number(1 / speed(runs, per_ess=False)), *notes])
        )

    return _by_engine(table, cell, lambda row: _ratio(row, per_ess=False))


def _growth(table: Table) -> Iterator[str]:
    few, many = (speed(table.get(f"groups_{n}", {}).get(OURS, [])) for n in (10_000, 100_000))
    if few and many:
        yield f"Ten times the groups takes ppl {number(few / many)} times as long."


def _over_baseline(table: Table) -> Iterator[str]:
    def gain(row: Engines, clock: str, per_ess: bool) -> str:
        ours, theirs = (speed(row[engine], clock, per_ess) for engine in (OURS, BASELINE))
        if ours and theirs:
            return f"{number(ours / theirs)}x"
        slower = BASELINE if ours else OURS
        return f"{slower}: {_unless_faulty(row[slower], str)}"

    rows = []
    for name, row in table.items():
        if OURS in row and BASELINE in row:
            by_ess = [gain(row, c, True) if CASES[name].is_fit else "" for c in CLOCKS]
            rows.append([CASES[name].title or name, gain(row, "seconds", False), *by_ess])
    return _markdown(["Case", "Time", *CLOCKS.values()], rows)


def _checks(table: Table) -> Iterator[str]:
    lines, checked = [], {}
    for name, row in table.items():
        for r in (r for runs in row.values() for r in runs):
            who = f"- {name}, {r['engine']}, seed {r['seed']}"
            if "error" in r:
                lines.append(f"{who} failed: {r['error']}")
            if "differs" in r:
                doubt = "" if r["fault"] else ", whose run is not clean"
                lines.append(f"{who} differs from {r['checked_against']}{doubt}: {r['differs']}.")
        if CASES[name].is_fit and (ours := row.get(OURS)):
            standard = next((r["checked_against"] for r in ours if "checked_against" in r), None)
            checked.setdefault(standard or "nothing", []).append(name)
            if not CASES[name].identified:
                warned = f"{sum(bool(r.get('warning')) for r in ours)} of {len(ours)}"
                lines.append(f"- {name} is not identified. ppl warned on {warned} seeds.")
    for standard, names in checked.items():
        lines.append(f"- ppl's means and sds were checked against {standard}: {', '.join(names)}.")
    if lines:
        yield "\n".join(lines)
