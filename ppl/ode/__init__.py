"""Ordinary differential equations, as an op whose body is the right-hand side."""

from ppl.ode.solve import solve_ode

__all__ = ["solve_ode"]
