"""JSON in and out through msgspec, which passes payloads and results on as the bytes that they are."""

from typing import TypeVar

import msgspec
from fastapi import Response

from fairshare.errors import InvalidError
from fairshare_api.problems import RefusedError

Body = TypeVar("Body")

_encode = msgspec.json.Encoder().encode


def decode_body(decoder: msgspec.json.Decoder[Body], body: bytes) -> Body:
    try:
        # The decoder does not look inside the strings of a `Raw` value.
        if not body.isascii():
            body.decode()
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidError(str(error)) from None
    except RecursionError:
        raise InvalidError("the body's JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise RefusedError(400, "malformed", "the body is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise RefusedError(400, "malformed", f"the body is not JSON: {error}") from None


def reply(body: object, status: int = 200) -> Response:
    return Response(_encode(body), status, media_type="application/json")
