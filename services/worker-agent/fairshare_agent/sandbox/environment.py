"""The variables that a job gets. Errors here reach the tenant, so they name no address and no value."""

import os
from typing import Annotated

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from fairshare.config.job_type import Argument, VariableName
from fairshare.errors import SetupError
from fairshare.protocol import worker_pb2 as wire

_PREPARE_SECONDS = 30
_MAX_REPLY_BYTES = 256 * 1024


class _Reply(BaseModel):
    env: Annotated[dict[VariableName, Argument], Field(max_length=128)] = {}


async def job_environment(assign: wire.Assign, traceparent: str) -> dict[str, str]:
    env = dict(assign.spec.env)
    for name in assign.spec.secret_env:
        if name not in os.environ:
            raise SetupError(f"secret_env names {name}, which is not set in the agent's environment")
        env[name] = os.environ[name]
    if assign.prepare.url:
        env |= _variables_in(await _call(assign.prepare, traceparent))
    return env | {
        "FAIRSHARE_JOB_ID": assign.job,
        "FAIRSHARE_TENANT": assign.tenant,
        "FAIRSHARE_ATTEMPT": str(assign.attempt),
    }


async def _call(prepare: wire.Prepare, traceparent: str) -> bytes:
    headers = {"content-type": "application/json"} | {k.lower(): v for k, v in prepare.headers.items()}
    if traceparent:
        headers["traceparent"] = traceparent
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_PREPARE_SECONDS)) as client,
            client.post(prepare.url, data=prepare.body, headers=headers, allow_redirects=False) as response,
        ):
            if not 200 <= response.status < 300:
                raise SetupError(f"the prepare call was answered with status {response.status}")
            reply = b""
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > _MAX_REPLY_BYTES:
                    raise SetupError(f"the prepare call's reply is over {_MAX_REPLY_BYTES:,} bytes")
            return reply
    except (aiohttp.ClientError, TimeoutError) as error:
        raise SetupError(f"the prepare call failed with {type(error).__name__}") from None


def _variables_in(reply: bytes) -> dict[str, str]:
    try:
        return _Reply.model_validate_json(reply or b"{}").env
    except ValidationError:
        raise SetupError('the prepare call\'s reply is not {"env": {"NAME": "text"}}') from None
