"""This process's copy of the catalog, and of the keys and tenants in use.

A change elsewhere arrives by notification, or within a second by the poll. Only hits are kept, so
nothing is refused for being unknown until Postgres has said so. Look-ups of one kind share a query,
so a flood of bad keys takes one connection and delays a good key by one round trip.
"""

import asyncio
from contextlib import suppress
from typing import NoReturn

from fairshare.errors import UnavailableError
from fairshare.store.database import Database
from fairshare.store.keys import Credential, find_credentials
from fairshare.store.policy import Catalog, load_catalog
from fairshare.store.tenants import Tenant, find_tenants, no_such_tenant
from fairshare_api.batcher import Batcher


class Directory:
    def __init__(self, database: Database, catalog: Catalog) -> None:
        self.catalog = catalog
        self._database = database
        self._credentials: dict[bytes, Credential] = {}
        self._tenants: dict[str, Tenant] = {}
        self._stale = asyncio.Event()
        self._find_credential = Batcher(self._find_credentials)
        self._find_tenant = Batcher(self._find_tenants)
        self._load_catalog = Batcher(self._load_catalogs)

    async def credential(self, key_hash: bytes) -> Credential | None:
        return self._credentials.get(key_hash) or await self._find_credential(key_hash)

    async def tenant(self, name: str) -> Tenant | None:
        return self._tenants.get(name) or await self._find_tenant(name)

    async def tenant_id(self, name: str | None) -> int | None:
        """For an operator's optional filter by tenant."""
        if name is None:
            return None
        if tenant := await self.tenant(name):
            return tenant.id
        raise no_such_tenant(name)

    async def fresh_catalog(self) -> Catalog:
        return await self._load_catalog(None)

    def forget(self, _payload: str = "") -> None:
        # New dictionaries, so that a look-up under way puts what it read before the change into the old.
        self._credentials, self._tenants = {}, {}
        self._stale.set()

    async def keep_fresh(self) -> NoReturn:
        while True:
            await self._stale.wait()
            self._stale.clear()
            with suppress(UnavailableError):
                await self.fresh_catalog()

    async def _find_credentials(self, hashes: list[bytes]) -> list[Credential | None]:
        cache = self._credentials
        async with self._database.connection() as connection:
            found = await find_credentials(connection, hashes)
        cache.update(found)
        return [found.get(key_hash) for key_hash in hashes]

    async def _find_tenants(self, names: list[str]) -> list[Tenant | None]:
        cache = self._tenants
        async with self._database.connection() as connection:
            found = await find_tenants(connection, names)
        cache.update(found)
        return [found.get(name) for name in names]

    async def _load_catalogs(self, calls: list[None]) -> list[Catalog]:
        async with self._database.connection() as connection:
            loaded = await load_catalog(connection)
        # While it is the same object, what others have worked out from it still holds.
        if loaded != self.catalog:
            self.catalog = loaded
        return [self.catalog] * len(calls)
