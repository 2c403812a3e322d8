"""Bounds a JSON document before any parser recurses into it."""

from array import array
from itertools import accumulate

import msgspec

from fairshare.errors import InvalidError

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_parse = msgspec.json.Decoder(msgspec.Raw).decode


def check_size(raw: bytes, max_bytes: int) -> None:
    if len(raw) > max_bytes:
        raise InvalidError(f"it is too large; the limit is {int(max_bytes):,} bytes")


def check_value(raw: bytes, max_nesting: int) -> None:
    """Replies embed a job's bytes as they are, so anything but one JSON value would corrupt them."""
    check_nesting(raw, max_nesting)
    try:
        raw.decode()
        _parse(raw)
    except UnicodeDecodeError as error:
        raise InvalidError(f"it is not UTF-8 (byte {error.start})") from None
    except msgspec.DecodeError as error:
        raise InvalidError(f"it is not one JSON value: {error}") from None


def check_nesting(raw: bytes, limit: int) -> None:
    """Refuse more than `limit` levels of arrays and objects, in linear time. Syntax is not checked."""
    if len(raw) <= limit or raw.count(b"[") + raw.count(b"{") <= limit:
        return
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _OTHER_BYTES)
    # Dropping adjacent quotes moves no bracket into or out of a string, and leaves little to split.
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if max(accumulate(array("b", outside_strings)), default=0) > limit:
        raise InvalidError(f"JSON is nested more than {limit} levels deep")
