"""Rounds: the transactions that change jobs' states, leases and accounts.

Every round holds the scheduler lock, the one row of `scheduler_state`, so rounds happen one at a time
across all dispatchers, reapers and API replicas. That makes each of them simple: it reads what it
needs, decides in memory, and writes in one statement. Nothing that it read can change meanwhile.
"""
