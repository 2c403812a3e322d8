"""Who is calling, and the dependencies by which a route says who may."""

import hmac
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated

from fastapi import Depends, Request

from fairshare.errors import NotFoundError
from fairshare.store.keys import hash_key
from fairshare.store.tenants import Tenant
from fairshare_api.allowances import Allowance
from fairshare_api.problems import RefusedError
from fairshare_api.state import ApiState

_PRINTABLE = re.compile(rb"[!-~]{1,128}")


class Role(Enum):
    TENANT = auto()
    APP = auto()
    ADMIN = auto()


@dataclass(slots=True)
class Caller:
    role: Role
    tenant: Tenant | None
    """The key's own, or the one that the `Fairshare-Tenant` header names."""
    allowance: Allowance

    def require_tenant(self) -> Tenant:
        if self.tenant is None:
            raise RefusedError(
                400, "tenant_required", "this call acts for one tenant; name it in a Fairshare-Tenant header"
            )
        return self.tenant


async def authenticate(state: ApiState, headers: dict[bytes, bytes]) -> Caller:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer":
        raise RefusedError(401, "unauthorized", "send a key in the header `Authorization: Bearer KEY`")
    key_hash, named = hash_key(key.strip()), headers.get(b"fairshare-tenant")
    if hmac.compare_digest(key_hash, state.admin_token_hash):
        role, identity = Role.ADMIN, "admin"
    elif (credential := await state.directory.credential(key_hash)) is None:
        raise RefusedError(401, "unauthorized", "the key is unknown or has been revoked")
    elif (own := credential.tenant) is None:
        role, identity = Role.APP, credential.key_id
    elif named and named != own.name.encode():
        raise _forbidden("a tenant's key cannot act for the tenant named in Fairshare-Tenant")
    else:
        return Caller(Role.TENANT, own, state.allowances.of(own.id))
    if not named:
        return Caller(role, None, state.allowances.of(identity))
    tenant = await state.directory.tenant(named.decode()) if _PRINTABLE.fullmatch(named) else None
    if tenant is None:
        raise NotFoundError(f"no tenant {named[:128].decode(errors='replace')!r}, named in Fairshare-Tenant")
    # An operator must be able to act on a tenant that is flooding.
    return Caller(role, tenant, state.allowances.of((role, tenant.id) if role is Role.ADMIN else tenant.id))


def _forbidden(detail: str) -> RefusedError:
    return RefusedError(403, "forbidden", detail)


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["fairshare.caller"]
    return caller


async def _tenant(request: Request) -> Tenant:
    return caller_of(request).require_tenant()


async def _allowance(request: Request) -> Allowance:
    return caller_of(request).allowance


async def _admin(request: Request) -> None:
    if caller_of(request).role is not Role.ADMIN:
        raise _forbidden("this call needs the admin token")


async def _admin_or_app(request: Request) -> None:
    if caller_of(request).role is Role.TENANT:
        raise _forbidden("this call needs an app key or the admin token")


CurrentTenant = Annotated[Tenant, Depends(_tenant)]
Db = Annotated[Allowance, Depends(_allowance)]
"""The caller's part of the pool."""

ADMIN = Depends(_admin)
ADMIN_OR_APP = Depends(_admin_or_app)
