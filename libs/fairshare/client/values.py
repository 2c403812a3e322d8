"""JSON for payloads, results and progress, in which no digit is lost."""

import json
import math
from decimal import Decimal
from typing import Any, Self

import msgspec

from fairshare.client.errors import InvalidError


class ExactFloat(float):
    """A float that remembers its spelling: `str()`, `Decimal(str())` and a new payload get every digit."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = str(text)
        return number

    def __repr__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self._text,)


def decode_value(raw: msgspec.Raw) -> Any:
    # msgspec's parser has no hook for integers.
    return json.loads(bytes(raw), parse_float=_float, parse_int=_int)


def encode(body: object) -> bytes:
    try:
        encoded = _ENCODER.encode(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidError(f"cannot send this as JSON: {error}") from None
    # msgspec writes NaN and the infinities as null.
    if b"null" in encoded and not _is_finite(body):
        raise InvalidError("cannot send this as JSON: it has no NaN or infinity")
    return encoded


def _float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else ExactFloat(text)


def _int(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:
        # Python refuses to parse thousands of digits as an int.
        return Decimal(text)


def _spell(value: object) -> object:
    if isinstance(value, ExactFloat):
        return msgspec.Raw(repr(value))
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _is_finite(value: object) -> bool:
    if isinstance(value, msgspec.Struct):
        return _is_finite(msgspec.structs.astuple(value))
    if isinstance(value, dict):
        return all(map(_is_finite, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    return type(value) is not float or math.isfinite(value)


_ENCODER = msgspec.json.Encoder(enc_hook=_spell, decimal_format="number")
