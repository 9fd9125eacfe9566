"""Ordinary differential equations, as an op whose body is the right-hand side."""

from ppl.ode.solve import failure_advice, solve_ode

__all__ = ["failure_advice", "solve_ode"]
