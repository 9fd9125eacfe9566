"""Traces: building, checking, saving and resuming them."""
