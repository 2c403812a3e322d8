"""What a call can raise. All are `FairshareError`s."""

from contextlib import suppress

import httpx
import msgspec

from fairshare import errors


class ApiError(errors.FairshareError):
    """A call failed. `code` is that of the API's problem document; `status` is None if no reply came."""

    def __init__(
        self, detail: str, status: int | None = None, code: str = "", retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.retry_after_seconds = retry_after_seconds
        self.idempotency_key: str | None = None
        """Of the failed call. Submitting again with it cannot make a second job."""


class InvalidError(ApiError, errors.InvalidError):
    """The input must change."""


class TooLargeError(InvalidError):
    """A payload or a batch is past its limit."""


class UnauthorizedError(ApiError):
    """The key is unknown or revoked."""


class ForbiddenError(ApiError):
    """The key may not do this."""


class NotFoundError(ApiError, errors.NotFoundError):
    """The object does not exist, or is another tenant's."""


class ConflictError(ApiError, errors.ConflictError):
    """The object's state does not allow this."""


class EventsGoneError(ApiError):
    """Events after the given one have been pruned, so a stream from there would have a gap."""


class UnavailableError(ApiError, errors.UnavailableError):
    """Retrying ran out of time. The same call may succeed later."""


class RateLimitedError(UnavailableError):
    """The tenant is calling too fast."""


class QueueFullError(UnavailableError):
    """The tenant has as many queued jobs as it may."""


class WaitTimeoutError(errors.FairshareError, TimeoutError):
    """The wait ended before the job or batch did. That carries on."""


class SignatureError(errors.FairshareError):
    """A request was not signed with this secret in the last five minutes."""


class _Problem(msgspec.Struct):
    code: str
    detail: str


_BY_STATUS: dict[int, type[ApiError]] = {
    400: InvalidError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    408: UnavailableError,
    409: ConflictError,
    410: EventsGoneError,
    413: TooLargeError,
    422: InvalidError,
    429: RateLimitedError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}
_BY_CODE: dict[str, type[ApiError]] = {"queue_full": QueueFullError, "queue_too_small": TooLargeError}


def error_for(response: httpx.Response, body: bytes) -> ApiError:
    status = response.status_code
    kind = _BY_STATUS.get(status, ApiError)
    try:
        problem = msgspec.json.decode(body, type=_Problem)
    except ValueError:
        problem = _Problem("", f"{origin(response.url)} answered {status} {response.reason_phrase}")
        # A 404 from some other server says nothing about a job.
        kind = ApiError if kind is NotFoundError else kind
    kind = _BY_CODE.get(problem.code, kind)
    return kind(problem.detail, status, problem.code, _retry_after_seconds(response))


def origin(url: httpx.URL) -> str:
    """Leaves out a password and the query."""
    return f"{url.scheme}://{url.netloc.decode()}"


def _retry_after_seconds(response: httpx.Response) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0, int(response.headers["retry-after"]))
    return None
