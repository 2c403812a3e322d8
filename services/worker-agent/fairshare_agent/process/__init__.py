"""Runs each attempt as a plain process group, for development. It isolates nothing."""
