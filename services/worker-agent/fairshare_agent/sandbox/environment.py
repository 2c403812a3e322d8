"""The variables that a job gets. Errors here reach the tenant, so they name no address and no value."""

import math
import os
from http import HTTPStatus
from typing import Annotated

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from fairshare.config.job_type import MAX_WORD_BYTES, VariableName
from fairshare.errors import InvalidError, SetupError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.runtime import MaybeThisJobError

_PREPARE_SECONDS = 30
_CONNECT_SECONDS = 5
_MAX_REPLY_BYTES = 256 * 1024
_NO_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_THREAD_COUNTS = (
    # OpenBLAS, MKL, BLIS and numexpr fall back on this one, so setting it alone still governs them all.
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "GOMAXPROCS",
)
_TOO_LONG = f"is too long: Linux passes a program no argument or NAME=value of over {MAX_WORD_BYTES:,} bytes"


class _Reply(BaseModel):
    env: Annotated[
        dict[VariableName, Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=128)
    ] = {}


def default_variables(millicpus: int, scratch: str) -> dict[str, str]:
    """What a job gets unless its image or its type says otherwise."""
    # Thread pools count the host's cores, and threads that spin beyond the slot's share are billed.
    threads = dict.fromkeys(_THREAD_COUNTS, str(max(1, math.ceil(millicpus / 1000))))
    # Python holds back what it prints to a pipe, and loses it if it is killed.
    return threads | {"PYTHONUNBUFFERED": "1", "TMPDIR": scratch}


def slot_variables(millicpus: int, memory_bytes: int) -> dict[str, str]:
    return {"FAIRSHARE_CPUS": f"{millicpus / 1000:.10g}", "FAIRSHARE_MEMORY_BYTES": str(memory_bytes)}


async def job_environment(assign: wire.Assign, traceparent: str) -> dict[str, str]:
    env = dict(assign.spec.env)
    for name in assign.spec.secret_env:
        if name not in os.environ:
            raise SetupError(f"secret_env names {name}, which is not set in the agent's environment")
        env[name] = os.environ[name]
    if any(map(_too_long, [*assign.spec.command, *assign.spec.args])):
        raise SetupError(f"a word of the type's command or args {_TOO_LONG}")
    if name := _too_long_variable(env):
        raise SetupError(f"the variable {name} {_TOO_LONG}")
    if assign.prepare.url:
        env |= _variables_in(await _call(assign.prepare, traceparent))
        if name := _too_long_variable(env):
            raise MaybeThisJobError(f"the variable {name} from prepare_url {_TOO_LONG}")
    return env | {
        "FAIRSHARE_JOB_ID": assign.job,
        "FAIRSHARE_TENANT": assign.tenant,
        "FAIRSHARE_ATTEMPT": str(assign.attempt),
    }


def _too_long(word: str) -> bool:
    return len(word.encode(errors="replace")) > MAX_WORD_BYTES


def _too_long_variable(env: dict[str, str]) -> str:
    return next((name for name, value in env.items() if _too_long(f"{name}={value}")), "")


async def _call(prepare: wire.Prepare, traceparent: str) -> bytes:
    headers = {"content-type": "application/json"} | {k.lower(): v for k, v in prepare.headers.items()}
    if traceparent:
        headers["traceparent"] = traceparent
    timeout = aiohttp.ClientTimeout(total=_PREPARE_SECONDS, connect=_CONNECT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as client,
            client.post(prepare.url, data=prepare.body, headers=headers, allow_redirects=False) as response,
        ):
            if 400 <= response.status < 500 and response.status not in _NO_REFUSALS:
                raise InvalidError(f"prepare_url refused the job with status {response.status}")
            if not 200 <= response.status < 300:
                raise MaybeThisJobError(f"prepare_url answered with status {response.status}")
            reply = b""
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > _MAX_REPLY_BYTES:
                    raise MaybeThisJobError(f"the reply of prepare_url is over {_MAX_REPLY_BYTES:,} bytes")
            return reply
    # Nothing of the job has been sent yet, so the job cannot be the cause, but this agent's network can.
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise SetupError(f"the agent cannot connect to prepare_url ({type(error).__name__})") from None
    except TimeoutError:
        raise MaybeThisJobError(f"prepare_url did not answer within {_PREPARE_SECONDS} s") from None
    except aiohttp.ClientError as error:
        raise MaybeThisJobError(f"the call to prepare_url failed with {type(error).__name__}") from None


def _variables_in(reply: bytes) -> dict[str, str]:
    try:
        return _Reply.model_validate_json(reply or b"{}").env
    except ValidationError:
        raise MaybeThisJobError('the reply of prepare_url is not {"env": {"NAME": "text"}}') from None
