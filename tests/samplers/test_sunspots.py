"""The sunspot example: its posterior, and its reading of a monthly file."""

import arviz as az
import numpy as np
import pytest
from scipy import special

import ppl
from models.sunspots import YEARLY, read_monthly, sunspots

ROWS = """2001;01;2001.042;  12.5; -1.0;   -1;1
2001;02;2001.123;  -1.0; -1.0;   -1;1
2001;03;2001.204;   0.0;  2.0;   30;0
"""


def read(tmp_path, text):
    (tmp_path / "months.csv").write_bytes(text.encode())
    return read_monthly(tmp_path / "months.csv")


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace("\n", "\r\n"),
        "\ufeff" + ROWS,
        ROWS.replace("\n", "\n\n"),
        ROWS + ";;;;;;",
    ],
)
def test_a_file_saved_again_reads_the_same_and_minus_one_is_missing(tmp_path, text):
    np.testing.assert_array_equal(read(tmp_path, text), [12.5, np.nan, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("year;month;date;count;sd;n;final\n" + ROWS, "'year'.*no header"),
        ("1818;01;01;1818.001;  -1; -1.0;   0;1\n", "8 columns"),
        (ROWS.replace("12.5", "-99"), "2001;1;2001.04;-99"),
        (ROWS + ROWS, "not a new month"),
    ],
)
def test_other_files_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("sampler", ["mh", "grid", "rejection"])
def test_the_posterior_matches_quadrature(sampler):
    """The scale integrates out: given a, it is InverseGamma(n a - 1, sum of y)."""
    counts = np.loadtxt(YEARLY, delimiter=",")[:, 1]
    y, n, a = counts + 1, len(counts), np.linspace(0.5, 2.5, 2001)
    log_mass = special.gammaln(n * a - 1) - n * special.gammaln(a)
    mass = special.softmax(log_mass + a * np.log(y / y.sum()).sum())
    trace = ppl.sample(sunspots(counts), sampler, seed=0)
    summary = az.summary(trace, round_to="none")
    exact = np.array([mass @ a, mass @ (y.sum() / (n * a - 2))])
    assert (abs(summary["mean"] - exact) < 4 * summary["mcse_mean"]).all()
