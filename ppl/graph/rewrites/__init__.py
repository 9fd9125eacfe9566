"""Rewrites of a whole graph that keep its value and lower its cost."""
