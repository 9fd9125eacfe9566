"""Ops with a body: `ppl.scan` and the recurrences that small scans become."""
