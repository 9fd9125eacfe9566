"""Sunspot numbers as Gamma variates, by Metropolis.

python models/sunspots.py                      the yearly series since 1700
python models/sunspots.py SN_m_tot_V2.0.csv    a monthly file from WDC-SILSO
"""

import sys
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl

YEARLY = Path(__file__).with_name("sunspots_yearly.csv")
COLUMNS = ["year", "month", "date", "count", "sd", "observations", "definitive"]
MISSING = -1


@ppl.model
def sunspots(counts):
    a = ppl.prior("a", ppl.HalfFlat())
    b = ppl.prior("b", ppl.HalfFlat())
    ppl.observe("y", ppl.Gamma(a, scale=b), counts + 1)  # a Gamma variate is never zero


def read_monthly(path):
    """The counts in a SILSO monthly file, with NaN for a missing month."""
    layout = f"A SILSO monthly file has no header, and rows of {';'.join(COLUMNS)}."
    try:
        table = pd.read_csv(path, sep=";", header=None, dtype=float, skipinitialspace=True)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {str(error).strip()}. {layout}") from None
    table = table.dropna(axis=1, how="all")
    if table.shape[1] != len(COLUMNS):
        raise ValueError(f"{path} has {table.shape[1]} columns. {layout}")
    table = table.set_axis(COLUMNS, axis=1).dropna(how="all")
    dated = table.month.between(1, 12) & (table.date - table.year).between(0, 1)
    counted = (table["count"] >= 0) | (table["count"] == MISSING)
    if (odd := ~(dated & counted) | table.duplicated(["year", "month"])).any():
        row = ";".join(f"{value:g}" for value in table[odd].iloc[0])
        raise ValueError(f"In {path}, {row} is not a new month with its count. {layout}")
    return table["count"].replace(MISSING, np.nan).to_numpy()


def main(path=None):
    counts = np.loadtxt(YEARLY, delimiter=",")[:, 1] if path is None else read_monthly(path)
    model = sunspots(counts)
    trace = ppl.sample(
        model, "mh", init={"a": 4, "b": 10}, keep_rejected=True, save_warmup=True, seed=1
    )
    print(az.summary(trace, round_to=4).to_string())
    print("Maximum likelihood: a = {a:.5f}, b = {b:.3f}".format(**ppl.find_mle(model)))
    ax = ppl.plots.path(trace, "a", "b")
    ax.set_title("From (4, 10) to the posterior")
    plt.savefig("sunspots.png")
    return trace


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except (OSError, ValueError) as error:
        sys.exit(str(error))
