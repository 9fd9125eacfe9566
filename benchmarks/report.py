"""Markdown tables of a list of records."""

from collections.abc import Iterator
from statistics import geometric_mean, median

from benchmarks.comparisons import COMPARISONS, Comparison
from benchmarks.data import POSTERIORDB
from benchmarks.job import Record
from benchmarks.results import best, rows


def report(records: list[Record], suites: list[str]) -> str:
    tables = []
    for suite in suites:
        tables += [_accuracy(records)] if suite == "accuracy" else []
        tables += [_comparison(comparison, records) for comparison in COMPARISONS[suite]]
    tables.append(_failures(records))
    return "\n\n".join(filter(None, tables))


def number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _table(title: str, header: list[str], body: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body]]
    return "\n".join([f"### {title}\n", *lines]) if body else ""


def _cells(comparison: Comparison, records: list[Record], model: str) -> Iterator[str]:
    for column in comparison.columns:
        runs = comparison.runs(records, model, column)
        if figure := best(runs, comparison.measure):
            note = f" ({figure.passed}/{figure.runs} right)" if figure.passed < figure.runs else ""
            yield number(figure.value * comparison.scale) + note
        else:
            yield runs[0].get("error", "failed check") if runs else ""


def _comparison(comparison: Comparison, records: list[Record]) -> str:
    header = ["Model", *(" ".join(filter(None, column)) for column in comparison.columns)]
    body = [[model, *_cells(comparison, records, model)] for model in comparison.models]
    body = [row for row in body if any(row[1:])]
    if ratios := comparison.ratios(records):
        header.append("Against the best peer")
        for row in body:
            row.append(f"{number(ratios[row[0]])}x" if row[0] in ratios else "")
    if len(ratios) > 1:
        mean = f"**{number(geometric_mean(ratios.values()))}x**"
        body.append([f"Geometric mean of {len(ratios)}", *[""] * len(comparison.columns), mean])
    return _table(comparison.title, header, body)


def _accuracy(records: list[Record]) -> str:
    header = ["Model", "Seeds right", "Largest error (limit), in standard errors"]
    header += ["R-hat, median", "R-hat, largest", "Smallest bulk ESS", "Most divergences"]
    body = []
    for model in POSTERIORDB:
        if runs := rows(records, "fit", model, "ppl", "nuts"):
            worst = max(runs, key=lambda run: run["z"])
            body.append(
                [
                    model,
                    f"{sum(run['ok'] for run in runs)}/{len(runs)}",
                    f"{worst['z']:.1f} ({worst['z_limit']:.1f})",
                    f"{median(run['rhat'] for run in runs):.3f}",
                    f"{max(run['rhat'] for run in runs):.3f}",
                    number(min(run["ess"] for run in runs)),
                    f"{max(run['divergent'] for run in runs):.2%}",
                ]
            )
    return _table("ppl against the reference posteriors", header, body)


def _failures(records: list[Record]) -> str:
    def reason(r: Record) -> str:
        if "z" in r:
            return f"{r['worst']} off by {r['z']:.3g} standard errors, R-hat {r['rhat']:.3f}"
        return r.get("error", "wrong answer")

    body = [
        [r["model"], f"{r['engine']} {r['method']}".strip(), r["task"], reason(r)]
        for r in records
        if not r["ok"]
    ]
    return _table("Runs that do not count", ["Model", "Engine", "Task", "Why"], body)
