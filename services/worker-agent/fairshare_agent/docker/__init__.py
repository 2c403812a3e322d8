"""Runs each attempt in a locked-down container."""
