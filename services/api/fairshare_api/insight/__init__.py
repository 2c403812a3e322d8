"""Reads the scheduler's state for people: why a job waits, when it should start, and who has the slots."""
