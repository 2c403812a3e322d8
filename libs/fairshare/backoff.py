"""The delay between retries of jobs, webhooks, reconnects and client calls."""


def backoff_seconds(failures: int, first: float, cap: float) -> float:
    """`first` after one failure, doubling with each further one, and never above `cap`."""
    return min(cap, first * (1 << min(max(failures - 1, 0), 62)))
