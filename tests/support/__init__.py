"""Fixtures and helpers that tests of every part share."""
