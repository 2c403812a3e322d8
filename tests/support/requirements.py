"""What tests need of the machine. Where it is missing they skip, except in CI, where they fail."""

import functools
import os
import shutil

import pytest

from fairshare.dev import images

IN_CI = os.environ.get("CI", "").lower() in ("true", "1")

_docker_problem = functools.cache(images.docker_problem)


def require_docker():
    if problem := _docker_problem():
        pytest.skip(problem)


def require_program(name):
    """The program's path."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def job_image():
    """An image with `sh`, `bash`, basic tools, and `burn SECONDS`, which uses that much CPU."""
    require_docker()
    with images.job_image() as name:
        yield name


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("docker"):
        require_docker()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("traces") else _fail_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI allows no skips. {report.longrepr[2]}"
    return report
