"""Values as people type them, and the options that several commands share."""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from fairshare.client import State
from fairshare.errors import InvalidError

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)")


def parse_seconds(text: str) -> float:
    if not (match := _DURATION.fullmatch(str(text).strip().lower())):
        raise typer.BadParameter("write seconds, or a number and a unit, as in 90, 15m, 2h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def parse_time(text: str) -> datetime:
    """All times are printed in UTC, so one without a zone is read as UTC."""
    try:
        time = datetime.fromisoformat(text.strip().upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("write a time as in 2030-01-31 or 2030-01-31T09:00+01:00") from None


def parse_past(text: str) -> datetime:
    if not re.search(r"[smhdw]$", text.strip().lower()):
        return parse_time(text)
    try:
        return datetime.now(UTC) - timedelta(seconds=parse_seconds(text))
    except OverflowError:
        raise typer.BadParameter("that is too long ago") from None


def parse_pairs(pairs: list[str] | None, hint: str = "--label") -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("write each as NAME=VALUE", param_hint=hint)
    return dict(pair.split("=", 1) for pair in pairs or ())


def confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise InvalidError("this cannot be undone; add --yes")
    if not yes:
        typer.confirm(question, abort=True, err=True)


def seconds_option(name: str, help: str) -> Any:
    return typer.Option(name, parser=parse_seconds, metavar="DURATION", help=help)


def _past_option(name: str, help: str) -> Any:
    return typer.Option(name, parser=parse_past, metavar="TIME", help=help)


JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Labels = Annotated[list[str] | None, typer.Option("--label", "-l", metavar="NAME=VALUE", help="Repeatable.")]
States = Annotated[list[State] | None, typer.Option("--state", case_sensitive=False, help="Repeatable.")]
TypeName = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only jobs of this type.")]
BatchId = Annotated[str | None, typer.Option("--batch", metavar="ID", help="Only jobs of this batch.")]
Since = Annotated[datetime | None, _past_option("--since", "A UTC date or time, or an age such as 2h.")]
Until = Annotated[datetime | None, _past_option("--until", "As --since.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
