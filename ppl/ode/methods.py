"""The Butcher tableaux of the two Runge-Kutta methods.

Each has six stages, of which the first is explicit. A row of `WEIGHTS` gives a stage in terms of
the slopes, and the last row gives the step's result. `ERRORS` gives the difference from a method
of one order less; its seventh entry is for the slope at the result.
"""

import numpy as np

EXPLICIT, IMPLICIT, JUMP = range(3)  # the kinds of step
STAGES = 6
ORDERS = 5, 4
DIAGONAL = 1 / 4  # of the implicit method

# fmt: off
# Tsitouras (2011), "Runge-Kutta pairs of order 5(4) satisfying only the first column simplifying
# assumption".
_TSITOURAS = [
    [],
    [0.161],
    [-0.008480655492356989, 0.335480655492357],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774],
    [0.09468075576583945, 0.009183565540343254, 0.4877705284247616, 1.234297566930479,
     -2.7077123499835256, 1.866628418170587, 1 / 66],
]
# Kennedy and Carpenter (2003), ESDIRK4(3)6L[2]SA. It is L-stable, its last stage is its result,
# and no stage lies beyond the step, where a forcing term may have jumped.
_LAST = [82889 / 524892, 0, 15625 / 83664, 69875 / 102672, -2260 / 8211, DIAGONAL]
_KENNEDY_CARPENTER = [
    [],
    [1 / 4, DIAGONAL],
    [8611 / 62500, -1743 / 31250, DIAGONAL],
    [5012029 / 34652500, -654441 / 2922500, 174375 / 388108, DIAGONAL],
    [15267082809 / 155376265600, -71443401 / 120774400, 730878875 / 902184768, 2285395 / 8070912,
     DIAGONAL],
    _LAST,
    _LAST,
    [4586570599 / 29645900160, 0, 178811875 / 945068544, 814220225 / 1159782912,
     -3700637 / 11593932, 61727 / 225920],
]
# fmt: on

_TABLES = np.array(
    [
        [row + [0] * (STAGES + 1 - len(row)) for row in rows]
        for rows in (_TSITOURAS, _KENNEDY_CARPENTER)
    ]
)
WEIGHTS = _TABLES[:, :-1].copy()
ERRORS = _TABLES[:, -2] - _TABLES[:, -1]
NODES = np.minimum(WEIGHTS.sum(-1), 1)  # each stage's time, as a share of the step
