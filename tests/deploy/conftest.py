import pytest

from tests.deploy import images
from tests.deploy.commands import REPOSITORY


@pytest.fixture(scope="session")
def fairshare_image():
    with images.built(REPOSITORY) as name:
        yield name


@pytest.fixture(scope="session")
def engine_image():
    with images.built(REPOSITORY / "deploy/k8s/engine") as name:
        yield name


@pytest.fixture(scope="session")
def postgres_image():
    with images.built(REPOSITORY / "tests/deploy/postgres") as name:
        yield name
