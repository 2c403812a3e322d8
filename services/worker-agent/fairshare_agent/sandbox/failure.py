"""Puts a job's failure into words.

The end of the job's output only chooses among fixed sentences. None of it is copied, since it may
hold secrets, and nothing but the wording depends on it, since the job can print what it likes.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairshare_agent.sandbox.error_file import OwnError

# These are Linux's numbers, wherever the agent itself runs.
_SIGNALS = {
    1: "SIGHUP (hangup)",
    2: "SIGINT (interrupt)",
    3: "SIGQUIT (quit)",
    4: "SIGILL (an instruction that this CPU lacks)",
    5: "SIGTRAP (a breakpoint or a failed check)",
    6: "SIGABRT (the program aborted)",
    7: "SIGBUS (bus error)",
    8: "SIGFPE (arithmetic error)",
    9: "SIGKILL (killed)",
    10: "SIGUSR1",
    11: "SIGSEGV (segmentation fault)",
    12: "SIGUSR2",
    13: "SIGPIPE (a write to a closed pipe)",
    14: "SIGALRM (a timer ran out)",
    15: "SIGTERM (terminated)",
    24: "SIGXCPU (CPU time limit exceeded)",
    25: "SIGXFSZ (file size limit exceeded)",
    31: "SIGSYS (a forbidden system call)",
}
_MEANINGS = {
    **{128 + number: f"signal {_SIGNALS.get(number, number)}" for number in range(1, 65)},
    126: "that a command was found but could not be executed",
    127: "that a command or a library was not found",
}


@dataclass(frozen=True)
class Limit:
    """Something that a sandbox forbids, and how a program that meets it tends to end."""

    advice: str
    """Names the limit and the setting that lifts it."""
    words: str
    """A pattern for what programs print, in any case."""
    exit_code: int | None = None


def describe_failure(exit_code: int, own: OwnError, last_output: bytes, limits: Sequence[Limit]) -> str:
    if own.message and not own.faults:
        return own.message
    parts = [f"exited with code {exit_code}"]
    if exit_code in _MEANINGS:
        parts[0] += f", which means {_MEANINGS[exit_code]}"
    if own.faults:
        parts.append(f"its FAIRSHARE_ERROR file is faulty: {', and '.join(own.faults)}")
    if own.message:
        parts.append(f"it says: {own.message}")
    elif met := _limits_met(exit_code, last_output.decode(errors="replace"), limits):
        parts.append(f"it seems to have met a limit: {'. Also, '.join(met)}")
    return "; ".join(parts)


def _limits_met(exit_code: int, output: str, limits: Sequence[Limit]) -> list[str]:
    return [
        limit.advice
        for limit in limits
        if limit.exit_code == exit_code or re.search(limit.words, output, re.IGNORECASE | re.MULTILINE)
    ]
