"""Job types: operators define them, and tenants see what they may ask of each."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter

from fairshare.config.fields import Name
from fairshare.config.file import check_job_type
from fairshare.config.job_type import JobType
from fairshare.errors import NotFoundError
from fairshare.signing import spell_secret
from fairshare.store.database import Connection
from fairshare.store.policy import Catalog, load_catalog, save_job_types
from fairshare_api.auth import ADMIN, CurrentTenant, Db
from fairshare_api.job_requests import allowed_sizes, usable_types
from fairshare_api.patches import patch_of, patched, put_of
from fairshare_api.state import Api

router = APIRouter(prefix="/v1", tags=["job types"])


class NamedJobType(JobType):
    name: str


JobTypePut: Any = put_of(JobType, NamedJobType)
JobTypePatch: Any = patch_of(JobType)


@dataclass
class JobTypeList:
    items: list[NamedJobType]


@dataclass
class JobTypeOffer:
    """What a tenant may ask of a type. Its image, command and environment are the operator's own."""

    name: str
    size: str
    sizes: list[str]
    est_cpu_seconds: float
    timeout_seconds: float
    max_attempts: int
    payload_schema: dict[str, Any] | None
    paused: bool
    start_within_seconds: float | None


@dataclass
class JobTypeOffers:
    items: list[JobTypeOffer]


@dataclass
class PrepareSecret:
    secret: str


@router.get("/job-types")
async def list_usable_job_types(api: Api, tenant: CurrentTenant) -> JobTypeOffers:
    """The types that the tenant's tier may use."""
    catalog = api.directory.catalog
    return JobTypeOffers([_offer(catalog, name) for name in usable_types(catalog, tenant.plan.tier)])


@router.get("/admin/job-types", dependencies=[ADMIN])
async def list_job_types(api: Api) -> JobTypeList:
    job_types = (await api.directory.fresh_catalog()).job_types
    return JobTypeList([NamedJobType(**dict(job_types[name]), name=name) for name in sorted(job_types)])


@router.get("/admin/job-types/{name}", dependencies=[ADMIN])
async def get_job_type(name: Name, api: Api) -> NamedJobType:
    return NamedJobType(**dict(_require(await api.directory.fresh_catalog(), name)), name=name)


@router.put("/admin/job-types/{name}", dependencies=[ADMIN])
async def put_job_type(name: Name, job_type: JobTypePut, api: Api, db: Db) -> NamedJobType:
    """Create or replace a type. Queued jobs run as it is defined when they are dispatched."""
    async with api.changing(db) as connection:
        return await _save(connection, await load_catalog(connection), name, job_type)


@router.patch("/admin/job-types/{name}", dependencies=[ADMIN])
async def patch_job_type(name: Name, patch: JobTypePatch, api: Api, db: Db) -> NamedJobType:
    """Change only the named fields, such as `paused`."""
    async with api.changing(db) as connection:
        catalog = await load_catalog(connection)
        return await _save(connection, catalog, name, patched(_require(catalog, name), patch))


@router.get("/admin/prepare-secret", dependencies=[ADMIN])
async def get_prepare_secret(api: Api) -> PrepareSecret:
    """The Standard Webhooks secret that signs calls to every type's `prepare_url`."""
    return PrepareSecret(spell_secret(api.directory.catalog.prepare_secret))


def _require(catalog: Catalog, name: str) -> JobType:
    if name not in catalog.job_types:
        raise NotFoundError(f"no job type {name!r}")
    return catalog.job_types[name]


async def _save(connection: Connection, catalog: Catalog, name: str, job_type: JobType) -> NamedJobType:
    check_job_type(job_type, catalog.policy)
    await save_job_types(connection, {name: job_type})
    return NamedJobType(**dict(job_type), name=name)


def _offer(catalog: Catalog, name: str) -> JobTypeOffer:
    job_type = catalog.job_types[name]
    sizes = allowed_sizes(catalog, job_type)
    return JobTypeOffer(
        name,
        job_type.size or sizes[0],
        sizes,
        job_type.est_cpu_seconds,
        job_type.timeout_seconds,
        job_type.max_attempts,
        job_type.payload_schema,
        job_type.paused,
        job_type.start_within_seconds,
    )
