"""The numbers on which the op and its routines agree. `ppl.ode.tape` names the parts."""

from ppl.ode.methods import STAGES

STATES, SHARED, TIMES, CAPACITY, JUMPS, PULSES = range(6)  # a routine's sizes
HEADER = 3  # a tape starts with the outcome, the time reached, and the number of steps
SOLVED, BAD_TIME, UNDEFINED, STALLED, EXHAUSTED = range(5)  # the outcomes


def tape_size(states: int, times: int, steps: int) -> int:
    return HEADER + 2 * times * (states + 1) + (steps + 1) * (3 + (1 + STAGES) * states)


def scratch_size(states: int, shared: int) -> int:
    return (STAGES + 1) * (states + shared) + (4 + states) * states + 3
