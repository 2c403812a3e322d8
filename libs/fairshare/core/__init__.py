"""Scheduling and lifecycle decisions, with no I/O, clock, floats or randomness."""
