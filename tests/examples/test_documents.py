"""The document service from end to end: real PDFs, real poppler, real containers."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from fairshare.client import Admin
from fairshare.config.file import read_toml
from fairshare.dev.images import job_image
from fairshare.dev.process import Process, free_port
from tests.examples.pdfs import make_pdf
from tests.support.requirements import require_program
from tests.support.systems import start_services
from tests.support.waiting import wait_until

pytestmark = pytest.mark.docker

EXAMPLE = Path(__file__).parents[2] / "examples" / "documents"
PROGRAMS = ("curl", "jq", "pdfinfo", "pdftotext")


def docker(*arguments):
    return subprocess.check_output([require_program("docker"), *map(str, arguments)], text=True)


@pytest.fixture
def image(tmp_path):
    """The example's Dockerfile, with this machine's programs in place of the two steps that download."""
    for program in PROGRAMS:
        require_program(program)
    name, context = (
        f"documents-pdf:{secrets.token_hex(6)}",
        shutil.copytree(EXAMPLE / "image", tmp_path / "image"),
    )
    _from, _install, *rest = (context / "Dockerfile").read_text().splitlines()
    with job_image(*PROGRAMS) as base:
        (context / "Dockerfile").write_text("\n".join([f"FROM {base}", *rest]))
        docker("build", "--quiet", "--tag", name, context)
        yield name
        docker("image", "rm", "--force", name)


@pytest.fixture
def network():
    """Its name, and this machine's address on it."""
    name = f"documents-{secrets.token_hex(6)}"
    docker("network", "create", "--internal", name)
    yield name, json.loads(docker("network", "inspect", name))[0]["IPAM"]["Config"][0]["Gateway"]
    docker("network", "rm", name)


@pytest.fixture
def admin(image, network, empty_system):
    config = read_toml(EXAMPLE / "fairshare.toml")
    for job_type in config["job_types"].values():
        job_type |= {"image": image, "network": network[0]}
    empty_system.apply(config)
    system = start_services(empty_system, "sm=1,md=1", "docker")
    with Admin(system.url, system.admin_token) as admin:
        yield admin


@pytest.fixture
def service(admin, empty_system, network, tmp_path):
    host, port = network[1], free_port()
    url = f"http://{host}:{port}"
    variables = {
        "FAIRSHARE_URL": empty_system.url,
        "FAIRSHARE_API_KEY": admin.create_app_key().key,
        "DOCUMENTS_URL": url,
        "DOCUMENTS_WEBHOOK_SECRET": admin.create_webhook(f"{url}/webhook").secret,
        "DOCUMENTS_DIR": str(tmp_path / "data"),
    }
    command = [sys.executable, "-m", "uvicorn", f"--app-dir={EXAMPLE}", f"--host={host}", f"--port={port}"]
    process = Process(
        "documents", [*command, "service:app"], tmp_path / "service.log", os.environ | variables
    )
    with ExitStack() as stack:
        stack.callback(lambda: print(process.output()))
        process.spawn()
        stack.callback(process.stop)
        process.wait_until(lambda: "Uvicorn running" in process.output())
        yield stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))


class Customer:
    def __init__(self, service, plan):
        account = service.post("/customers", params={"plan": plan}).raise_for_status().json()
        self.name, self._service = account["name"], service
        self._headers = {"Authorization": f"Bearer {account['token']}"}

    def upload(self, pdf):
        return (
            self._service.post("/documents", content=pdf, headers=self._headers)
            .raise_for_status()
            .json()["id"]
        )

    def get(self, path):
        return self._service.get(f"/documents/{path}", headers=self._headers)

    def wait_for(self, document, *states):
        return wait_until(lambda: (view := self.get(document).json())["state"] in states and view)


def test_customers_get_the_text_of_their_pdfs(service, admin):
    small, large = Customer(service, "free"), Customer(service, "business")
    letter, book = (
        [f"{name}, page {n}" for n in range(pages)] for name, pages in [("Letter", 3), ("Book", 125)]
    )
    admin.update_job_type("extract-text", paused=True)
    letter_id, book_id = small.upload(make_pdf(letter)), large.upload(make_pdf(book))
    corrupt_id = small.upload(make_pdf(letter)[:150])

    wait_until(lambda: large.get(book_id).json() == {"state": "extracting", "pages": 125, "starts_at": None})
    assert large.get(f"{book_id}/text").status_code == 409
    admin.update_job_type("extract-text", paused=False)

    for customer, document, pages, size in [(small, letter_id, letter, "sm"), (large, book_id, book, "md")]:
        assert customer.wait_for(document, "done", "failed") == {"state": "done", "pages": len(pages)}
        assert [page.strip() for page in customer.get(f"{document}/text").text.split("\f")[:-1]] == pages
        [job] = admin.list_jobs(type="extract-text", labels={"document": document})
        assert (job.tenant, job.size, job.progress) == (customer.name, size, {"pages_done": len(pages)})
    assert admin.get_tenant(large.name).tier == "diamond"

    assert small.wait_for(corrupt_id, "done", "failed")["state"] == "failed"
    [job] = admin.list_jobs(labels={"document": corrupt_id})
    assert (job.state, job.max_attempts) == ("failed", 3)
    assert [attempt.exit_code for attempt in admin.list_attempts(job.id)] == [65]

    assert small.get(book_id).status_code == small.get(f"{book_id}/text").status_code == 404
    assert service.get(job.payload["url"]).status_code == 404
    assert service.post("/webhook", json={"type": "job.completed"}).status_code == 401
