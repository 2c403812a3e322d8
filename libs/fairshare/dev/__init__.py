"""A whole system on one machine, for `fairshare dev`, the demo, tests and benchmarks."""
