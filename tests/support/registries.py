"""A real registry on loopback, behind a proxy that can fail in the ways that registries do.

with running_registry() as registry:
    image = registry.push(job_image, "jobs/tool")
    registry.answer_503()
    registry.come_back()

It runs in threads, so it serves whichever event loop a test has. Its methods block.
"""

import io
import json
import secrets
import socket
import socketserver
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import aiodocker

from fairshare.dev.process import HOST, free_port, run_blocking
from tests.support.requirements import require_program
from tests.support.waiting import wait_until

LOGIN = {"username": "puller", "password": "pa:ss"}

_HTPASSWD = "puller:$2b$04$AkLkO3565EmiL/H1y1JKNuKSyUd9oaGUJZ2PMeJCQEFJIJZzuCzkC"
_UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_METHODS = (b"GET /", b"HEAD /", b"POST /", b"PUT /", b"PATCH /")
_PADDING_BYTES = 256 * 1024
_STALL_AFTER_BYTES = 100_000
"""More than any manifest or config, so that only a layer stalls."""


class Registry:
    def __init__(self, upstream_port, login):
        self.upstream = (HOST, upstream_port)
        self._port = free_port()
        self.address = f"{HOST}:{self._port}"
        self.requests = []
        """Each request's method and path, whether or not it was answered."""
        self.connections = set()
        self.fault = None
        self._login = login
        self._server = None

    def push(self, base, name, changes=()):
        """Push a new image made from `base`, and return its full name. The engine does not keep it.

        Each has a layer of its own, in which `/version` holds a line that no other has.
        `changes` are Dockerfile lines.
        """
        image = f"{self.address}/{name}"
        run_blocking(_push(base, image, list(changes), self._login))
        return image

    def forget(self):
        """Remove from the engine all that it has from this registry."""
        run_blocking(_forget(self.address))

    def answer_503(self):
        self._serve("503")

    def hang(self):
        """Requests are read and never answered."""
        self._serve("hang")

    def stall_once(self):
        """The next download of a layer stops part of the way, and its connection stays open."""
        self._serve("stall")

    def go_away(self):
        """Connections are cut, and new ones are refused."""
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        self._cut()

    def come_back(self):
        if self.fault == "hang":
            self._cut()
        self._serve(None)

    def _cut(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, fault):
        self.fault = fault
        if self._server is None:
            self._server = _Server((HOST, self._port), _Handler)
            self._server.registry = self
            threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.registry = registry = self.server.registry
        self.reply_bytes = 0
        registry.connections.add(self.request)
        with suppress(OSError), socket.create_connection(registry.upstream) as upstream:
            threading.Thread(target=self.relay_replies, args=[upstream], daemon=True).start()
            while data := self.request.recv(65_536):
                if data.startswith(_METHODS):
                    registry.requests.append(data.partition(b" HTTP/")[0].partition(b"?")[0].decode())
                    self.reply_bytes = 0
                    if registry.fault == "503":
                        self.request.sendall(_UNAVAILABLE)
                        break
                    if registry.fault == "hang":
                        continue
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)
        registry.connections.discard(self.request)

    def relay_replies(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(65_536):
                self.reply_bytes += len(data)
                if self.registry.fault == "stall" and self.reply_bytes > _STALL_AFTER_BYTES:
                    self.registry.fault = None
                    return
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@contextmanager
def running_registry(*, private=False):
    """A private one asks for `LOGIN`. At the end, the engine forgets what it pulled from here."""
    with tempfile.TemporaryDirectory(prefix="fairshare-registry-") as name:
        folder, port = Path(name), free_port()
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": name}},
            "http": {"addr": f"{HOST}:{port}"},
        }
        if private:
            (folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        (folder / "config.yml").write_text(json.dumps(config))
        command = [require_program("docker-registry"), "serve", folder / "config.yml"]
        with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
            registry = Registry(port, LOGIN if private else None)
            try:
                wait_until(lambda: "listening on" in (folder / "log").read_text())
                registry.come_back()
                yield registry
            finally:
                server.terminate()
                registry.go_away()
                registry.forget()


async def _push(base, image, changes, login):
    layer = io.BytesIO()
    files = {"version": f"{secrets.token_hex(8)}\n".encode(), "padding": secrets.token_bytes(_PADDING_BYTES)}
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    async with aiodocker.Docker() as docker:
        source = await docker.containers.create({"Image": base, "Cmd": ["true"]})
        try:
            await source.put_archive("/", layer.getvalue())
            made = (await source.commit(changes=changes or None))["Id"]
        finally:
            await source.delete(v=True)
        held = await docker.images.list(filters={"reference": [image]})
        try:
            await docker.images.tag(made, image)
            await docker.images.push(image, auth=login)
        finally:
            await docker.images.delete(made, force=True)
        # A push from another machine would leave the engine's copy of the tag as it was.
        for old in held:
            await docker.images.tag(old["Id"], image)


async def _forget(address):
    async with aiodocker.Docker() as docker:
        for image in await docker.images.list():
            names = (image["RepoTags"] or []) + (image["RepoDigests"] or [])
            if any(name.startswith(f"{address}/") for name in names):
                await docker.images.delete(image["Id"], force=True)
