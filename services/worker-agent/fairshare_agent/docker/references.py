"""The parts of an image's name, `[REGISTRY/]PATH[:TAG][@DIGEST]`, with Docker's defaults filled in."""

import re

HUB = "docker.io"

_TAG_AND_DIGEST = re.compile(r"(:[^:/@]*)?(@.*)?$")


def host_of(address: str) -> str:
    host = address.split("://")[-1].partition("/")[0].lower()
    return HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def repository_of(name: str) -> str:
    """The registry and the path, spelled one way for all the names that mean them."""
    bare = _TAG_AND_DIGEST.sub("", name, count=1)
    first, slash, path = bare.partition("/")
    if not (slash and ("." in first or ":" in first or first == "localhost")):
        first, path = HUB, bare
    registry = host_of(first)
    return f"{registry}/library/{path}" if registry == HUB and "/" not in path else f"{registry}/{path}"


def has_digest(name: str) -> bool:
    return "@" in name


def tagged(name: str) -> str:
    """The engine takes a name with no tag to mean every tag."""
    return name if _TAG_AND_DIGEST.sub("", name, count=1) != name else f"{name}:latest"
