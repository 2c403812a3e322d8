"""Errors as RFC 9457 problem documents. This is the one place where they become HTTP."""

import math
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fairshare.errors import ConflictError, FairshareError, InvalidError, NotFoundError, UnavailableError

MEDIA_TYPE = "application/problem+json"
_MAX_DETAIL_CHARACTERS = 1_000


class Problem(msgspec.Struct):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: str
    detail: str


class RefusedError(FairshareError):
    """A refusal that only HTTP has a word for."""

    def __init__(self, status: int, code: str, detail: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(detail)
        self.status, self.code, self.retry_after_seconds = status, code, retry_after_seconds


def too_large(detail: str) -> RefusedError:
    return RefusedError(413, "too_large", detail)


def problem(status: int, code: str, detail: str, headers: dict[str, str] | None = None) -> Response:
    # The detail can quote the caller's text, which need not be valid Unicode.
    detail = detail[:_MAX_DETAIL_CHARACTERS].encode(errors="replace").decode()
    document = Problem("about:blank", HTTPStatus(status).phrase, status, code, detail)
    return Response(msgspec.json.encode(document), status, headers, MEDIA_TYPE)


def problem_for(error: Exception) -> Response:
    match error:
        case RefusedError():
            headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
            if error.retry_after_seconds is not None:
                headers["Retry-After"] = str(math.ceil(error.retry_after_seconds))
            return problem(error.status, error.code, str(error), headers)
        case InvalidError():
            return problem(422, "invalid", str(error))
        case NotFoundError():
            return problem(404, "not_found", str(error))
        case ConflictError():
            return problem(409, "conflict", str(error))
        case UnavailableError():
            # The cause can name the database's host, which is not for tenants.
            return problem(503, "unavailable", "the database is unavailable; try again", {"Retry-After": "1"})
        case RequestValidationError():
            return _invalid_request(error)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return problem(error.status_code, code, error.detail, dict(error.headers or {}))
    return problem(500, "internal", "this is a fault in Fairshare; the API's log has the details")


def _invalid_request(error: RequestValidationError) -> Response:
    faults = []
    for fault in error.errors():
        source, *place = fault["loc"]
        if source == "path" and place[0].endswith("_id"):
            return problem(404, "not_found", f"no such {place[0].removesuffix('_id')}; an id is a UUID")
        faults.append(f"{'.'.join(map(str, place)) or source}: {fault['msg'].removeprefix('Value error, ')}")
    return problem(422, "invalid", "; ".join(faults))


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException) and error.status_code == HTTPStatus.NOT_FOUND:
            call = f"{request.method} {request.scope['path']}"
            error = NotFoundError(f"the API has no call {call}; /openapi.json lists those that it has")
        return problem_for(error)

    for kind in (FairshareError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)
