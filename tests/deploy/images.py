"""Builds the deployment's images with no registry."""

import contextlib

from tests.support.images import build, temporary_name


@contextlib.contextmanager
def built(context):
    """The name of an image that exists until the block ends."""
    with temporary_name() as name:
        yield build(name, context)
