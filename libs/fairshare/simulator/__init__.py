"""Replays a trace of jobs through the production scheduler, on a virtual clock."""
