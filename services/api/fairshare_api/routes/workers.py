"""Agents and their slots."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Path

from fairshare.errors import NotFoundError
from fairshare.store import workers as store
from fairshare.store.workers import Worker
from fairshare_api.auth import ADMIN, Db
from fairshare_api.state import Api

router = APIRouter(prefix="/v1/admin/workers", tags=["workers"], dependencies=[ADMIN])

WorkerId = Annotated[int, Path(ge=1, lt=2**53, description="The `id` in the list of workers.")]


@dataclass
class WorkerList:
    items: list[Worker]


@router.get("")
async def list_workers(api: Api, db: Db) -> WorkerList:
    async with db.connection() as connection:
        return WorkerList(await store.list_workers(connection, api.heartbeat_seconds))


@router.post("/{worker}/drain")
async def drain_worker(worker: WorkerId, api: Api, db: Db) -> Worker:
    """Give it no new jobs until it is resumed, even if it restarts. Its running jobs finish."""
    return await _set_draining(api, db, worker, True)


@router.post("/{worker}/resume")
async def resume_worker(worker: WorkerId, api: Api, db: Db) -> Worker:
    return await _set_draining(api, db, worker, False)


async def _set_draining(api: Api, db: Db, agent_id: int, draining: bool) -> Worker:
    async with db.transaction() as connection:
        await store.set_draining(connection, agent_id, draining)
        for worker in await store.list_workers(connection, api.heartbeat_seconds, agent_id):
            return worker
    raise NotFoundError(f"no worker {agent_id}")
