"""The results file: a line of JSON for each measurement, added as soon as it is made."""

import json
from pathlib import Path

from benchmarks.job import Record

type Key = tuple[str, str, int]
type Results = dict[Key, Record]


def key(record: Record) -> Key:
    return record["case"], record["engine"], record["seed"]


def read(path: Path | None) -> Results:
    """A later line replaces an earlier one of the same case, engine and seed."""
    results: Results = {}
    lines = path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            results[key(record)] = record
        except (ValueError, KeyError, TypeError):
            problem = f"Line {number} of {path} is not a benchmark's record."
            raise SystemExit(f"{problem} Delete it, or give --out another file.") from None
    return results


def add(results: Results, record: Record, path: Path | None) -> None:
    results[key(record)] = record
    if path:
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
