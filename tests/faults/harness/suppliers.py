"""What a job needs from outside before it can start: a registry, and an endpoint for `prepare_url`."""

import asyncio
import contextlib

import aiodocker

from fairshare.dev.process import free_port
from tests.support.receiver import Receiver, always
from tests.support.registries import running_registry

OUTAGES = ("503", "away", "hang")


class Suppliers:
    def __init__(self, registry, image, endpoint):
        self._registry = registry
        self._endpoint = endpoint
        self.job_type = {"image": image, "prepare_url": endpoint.url}

    def requests(self):
        """How many either has had, answered or not."""
        return len(self._registry.requests) + len(self._endpoint.calls)

    @contextlib.asynccontextmanager
    async def registry_outage(self, kind):
        """The engine forgets the image too, or jobs would simply run from its copy."""
        registry = self._registry
        await asyncio.to_thread(
            {"503": registry.answer_503, "away": registry.go_away, "hang": registry.hang}[kind]
        )
        async with aiodocker.Docker() as docker:
            with contextlib.suppress(aiodocker.DockerError):
                await docker.images.delete(self.job_type["image"], force=True)
        yield
        await asyncio.to_thread(registry.come_back)

    @contextlib.asynccontextmanager
    async def endpoint_outage(self, kind):
        endpoint, over = self._endpoint, asyncio.Event()

        async def hang(_request, _event):
            await over.wait()
            return 504

        endpoint.answer = hang if kind == "hang" else always(503)
        if kind == "away":
            await endpoint.__aexit__()
        yield
        endpoint.answer = always(204)
        over.set()
        if kind == "away":
            await endpoint.__aenter__()


@contextlib.asynccontextmanager
async def running_suppliers(base_image):
    with running_registry() as registry:
        async with Receiver(free_port()) as endpoint:
            yield Suppliers(registry, registry.push(base_image, "supplied:1"), endpoint)
