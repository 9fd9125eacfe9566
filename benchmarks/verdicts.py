"""Is a fit clean, has it converged, and is it right?"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from benchmarks.cases import BASELINE, OURS
from benchmarks.job import Record

REFERENCE = "reference"  # the engine's name in a record of posteriordb's draws

CLEAN_RHAT, CLEAN_RHAT_OF_MANY, MANY = 1.01, 1.02, 100
CLEAN_ESS, CLEAN_DIVERGENT, CLEAN_SECONDS = 400, 4 / 4000, 40
CONVERGED_RHAT, CONVERGED_ESS = 1.05, 100  # past these, an estimate of the ESS means little
FALSE_ALARMS = 0.001  # for each fit, shared among all of its comparisons
ERROR_DF = 50  # Monte Carlo errors are estimates too, so allow Student's tails


def judge(records: Sequence[Record]) -> list[Record]:
    """One case's records, each with a `fault` (empty if its time counts) and whether it is `clean`.

    A fit that differs from the standard has `differs`. It is wrong if the standard is clean.
    """
    standard = standard_of(records)
    judged = []
    for record in records:
        found = {"fault": _fault(record), "clean": _is_clean(record)}
        if standard and "moments" in record and not found["fault"] and record is not standard:
            found["checked_against"] = standard["engine"]
            if difference := _difference(record["moments"], standard["moments"]):
                found["differs"] = difference
                if standard["engine"] == REFERENCE or _is_clean(standard):
                    found |= {"fault": "wrong", "clean": False}
        found["clean"] = found["clean"] and record["seconds"] <= CLEAN_SECONDS
        judged.append(record | found)
    return [record for record in judged if record["engine"] != REFERENCE]


def standard_of(records: Sequence[Record]) -> Record | None:
    """posteriordb's draws, or else the best converged run of a peer, or else of the baseline."""

    def merit(r: Record) -> tuple:
        return r["engine"] == REFERENCE, r["engine"] != BASELINE, _is_clean(r), r["ess"]

    others = [r for r in records if r["engine"] != OURS and "moments" in r and not _fault(r)]
    return max(others, key=merit, default=None)


def _fault(record: Record) -> str:
    if "timed_out" in record:
        return f"over {record['timed_out']:g} s"
    if "error" in record:
        return "failed"
    if "ok" in record:
        return "" if record["ok"] else "wrong"
    converged = record["rhat"] <= CONVERGED_RHAT and record["ess"] >= CONVERGED_ESS
    return "" if converged else "not converged"


def _is_clean(record: Record) -> bool:
    return (
        "moments" in record
        and record["engine"] != REFERENCE
        and record["rhat"] <= (CLEAN_RHAT_OF_MANY if len(record["moments"]) > MANY else CLEAN_RHAT)
        and record["ess"] >= CLEAN_ESS
        and record["divergences"] <= CLEAN_DIVERGENT * record["size"]
    )


def _difference(moments: dict[str, list[float]], standard: dict[str, list[float]]) -> str:
    """The worst mean or sd, if it is beyond the Monte Carlo error of the two runs."""
    names = [name for name in standard if name in moments]
    if not names:
        return "no element in common"
    ours, theirs = (np.array([side[name] for name in names]) for side in (moments, standard))
    z = np.abs(ours - theirs)[:, ::2] / np.hypot(ours, theirs)[:, 1::2]
    if z.max() <= stdtrit(ERROR_DF, 1 - FALSE_ALARMS / (2 * z.size)):
        return ""
    row, column = np.unravel_index(z.argmax(), z.shape)
    values = f"{ours[row, 2 * column]:.4g} against {theirs[row, 2 * column]:.4g}"
    return f"the {('mean', 'sd')[column]} of `{names[row]}` is {values} ({z.max():.1f} errors)"
