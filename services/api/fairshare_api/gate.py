"""What every request under /v1 passes first: its key, its caller's limits, and its body's size."""

import codecs
import time
from collections.abc import Awaitable, Callable, Mapping

import msgspec
import structlog
from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fairshare.config.policy import KIB, MIB
from fairshare.errors import FairshareError
from fairshare.json_limits import check_nesting
from fairshare_api import metrics
from fairshare_api.allowances import Allowance
from fairshare_api.auth import authenticate
from fairshare_api.bodies import decode_body
from fairshare_api.problems import problem_for, too_large
from fairshare_api.state import ApiState

log = structlog.get_logger()

Endpoint = Callable[[Request], Awaitable[Response]]

_MAX_SETTINGS_BODY_BYTES = MIB
_MAX_SETTINGS_NESTING = 64
_SLOW_BODY_SECONDS = 0.25
_REPLY_PIECE_BYTES = 64 * KIB
_ANY_JSON = msgspec.json.Decoder()


class Gate:
    """Wraps the application. A POST to one of `shortcuts` goes straight to its endpoint.

    FastAPI's middleware, routing and dependencies would cost a submit more than all its own work.
    """

    def __init__(self, app: ASGIApp, state: ApiState, shortcuts: Mapping[str, Endpoint]) -> None:
        self.app = app
        self._state = state
        self._shortcuts = shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["fairshare.state"] = self._state
        if scope["type"] != "http" or not scope["path"].startswith("/v1/"):
            return await self.app(scope, receive, send)
        shortcut = self._shortcuts.get(scope["path"]) if scope["method"] == "POST" else None
        send = metrics.counting(scope, send, shortcut.__name__ if shortcut else None)
        try:
            await self._admit(scope, receive, send, shortcut)
        except FairshareError as error:
            await problem_for(error)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.exception("request failed", method=scope["method"], path=scope["path"])
            await problem_for(error)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send, shortcut: Endpoint | None) -> None:
        headers = scope["fairshare.headers"] = dict(scope["headers"])
        caller = scope["fairshare.caller"] = await authenticate(self._state, headers)
        limit = self._state.settings.api_max_body_bytes if shortcut else _MAX_SETTINGS_BODY_BYTES
        if int(headers.get(b"content-length", 0)) > limit:
            raise _body_too_large(limit)
        received, began_at, send = bytearray(), time.monotonic(), _paced(send, caller.allowance)
        caller.allowance.enter()
        try:
            await _read(receive, received, limit, caller.allowance)
            if time.monotonic() - began_at > _SLOW_BODY_SECONDS:
                # The key may have been revoked meanwhile.
                await authenticate(self._state, headers)
            body = scope["fairshare.body"] = bytes(received).removeprefix(codecs.BOM_UTF8)
            if shortcut:
                await (await shortcut(Request(scope)))(scope, receive, send)
            else:
                await self._forward(scope, body, receive, send)
        finally:
            caller.allowance.leave(len(received))

    async def _forward(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        if body:
            # FastAPI's parser lets through NaN, lone surrogates and any depth, which Postgres would not.
            check_nesting(body, _MAX_SETTINGS_NESTING)
            decode_body(_ANY_JSON, body)
            # Every body is JSON, whatever `curl -d` calls it.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        try:
            await self.app(scope, replay, send)
        except Exception:
            # The application has replied, or had begun to; the server closes an unfinished reply.
            log.exception("request failed", method=scope["method"], path=scope["path"])


async def _read(receive: Receive, received: bytearray, limit: int, allowance: Allowance) -> None:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        if len(received) + len(chunk) > limit:
            raise _body_too_large(limit)
        allowance.hold(len(chunk))
        received += chunk
        if not message.get("more_body"):
            return


def _paced(send: Send, allowance: Allowance) -> Send:
    """The server would buffer a whole reply, and the request would no longer count against its caller."""

    async def in_pieces(body: bytes, more_body: bool) -> None:
        allowance.unread_bytes += len(body)
        try:
            for start in range(0, len(body), _REPLY_PIECE_BYTES):
                end = start + _REPLY_PIECE_BYTES
                more = more_body or end < len(body)
                await send({"type": "http.response.body", "body": body[start:end], "more_body": more})
        finally:
            allowance.unread_bytes -= len(body)

    def paced(message: Message) -> Awaitable[None]:
        if len(body := message.get("body", b"")) > _REPLY_PIECE_BYTES:
            return in_pieces(body, message.get("more_body", False))
        return send(message)

    return paced


def _body_too_large(limit: int) -> FairshareError:
    return too_large(f"the request's body is larger than {limit} bytes")
