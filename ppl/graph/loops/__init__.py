"""Ops with a body: what they share, `ppl.scan`, and the recurrences that small scans become."""
