"""A service that turns its customers' PDFs into text. Each customer is a Fairshare tenant.

It never opens a PDF itself. One job counts the pages, and its webhook submits a second job of a size
that suits them.
"""

import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from fairshare.client import (
    AsyncClient,
    JobEvent,
    SignatureError,
    State,
    UnavailableError,
    verify_webhook,
)

OWN_URL = os.environ["DOCUMENTS_URL"]
WEBHOOK_SECRET = os.environ["DOCUMENTS_WEBHOOK_SECRET"]
DATA = Path(os.environ.get("DOCUMENTS_DIR", "documents-data"))

TIERS = {"free": "free", "team": "silver", "business": "diamond"}
MAX_FILE_BYTES = 100 * 2**20
CPU_SECONDS_A_PAGE = 0.02

DATA.mkdir(exist_ok=True)
db = sqlite3.connect(DATA / "documents.db", isolation_level=None)
db.row_factory = sqlite3.Row
db.executescript("""
    CREATE TABLE IF NOT EXISTS customers (token_hash TEXT PRIMARY KEY, name TEXT);
    CREATE TABLE IF NOT EXISTS documents (
        id TEXT PRIMARY KEY, customer TEXT, file_key TEXT UNIQUE, state TEXT, pages INTEGER, attempt INTEGER
    );
""")

# FAIRSHARE_API_KEY holds an app key. A customer is waiting, so an outage should show soon.
fairshare = AsyncClient(retry_seconds=5)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with fairshare:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(UnavailableError)
async def busy(*_: object) -> None:
    raise HTTPException(503, "we are busy; try again shortly")


async def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    row = db.execute(
        "SELECT name FROM customers WHERE token_hash = ?", [hashed(bearer.credentials)]
    ).fetchone()
    if row is None:
        raise HTTPException(401, "unknown token")
    return str(row["name"])


Customer = Annotated[str, Depends(signed_in)]


async def own_document(document_id: str, customer: Customer) -> sqlite3.Row:
    return find("id = ? AND customer = ?", document_id, customer)


async def document_of_job(file_key: str) -> sqlite3.Row:
    """The key in a job's payload opens one document, and only until its work has ended."""
    return find("file_key = ? AND state IN ('counting', 'extracting')", file_key)


OwnDocument = Annotated[sqlite3.Row, Depends(own_document)]
JobsDocument = Annotated[sqlite3.Row, Depends(document_of_job)]


# What customers call


@app.post("/customers", status_code=201)
async def sign_up(plan: Literal["free", "team", "business"] = "free") -> dict[str, str]:
    name, token = f"customer-{secrets.token_hex(8)}", secrets.token_urlsafe()
    await fairshare.admin.put_tenant(name, tier=TIERS[plan])
    db.execute("INSERT INTO customers VALUES (?, ?)", [hashed(token), name])
    return {"name": name, "token": token}


@app.post("/documents", status_code=202)
async def upload(request: Request, customer: Customer) -> dict[str, str]:
    document_id, file_key = secrets.token_hex(8), secrets.token_urlsafe()
    await save(request, DATA / f"{document_id}.pdf")
    db.execute(
        "INSERT INTO documents VALUES (?, ?, ?, 'counting', NULL, NULL)", [document_id, customer, file_key]
    )
    await fairshare.for_tenant(customer).submit(
        "count-pages", {"url": f"{OWN_URL}/files/{file_key}"}, labels={"document": document_id}
    )
    return {"id": document_id}


@app.get("/documents/{document_id}")
async def show(document: OwnDocument) -> dict[str, object]:
    view = {"state": document["state"], "pages": document["pages"]}
    if document["state"] in ("done", "failed"):
        return view
    tenant = fairshare.for_tenant(document["customer"])
    async for job in tenant.list_jobs(labels={"document": document["id"]}, limit=1):
        if job.state is State.QUEUED:
            view["starts_at"] = (await tenant.explain(job.id)).estimated_start
        view |= job.progress or {}
    return view


@app.get("/documents/{document_id}/text")
async def download(document: OwnDocument) -> FileResponse:
    if document["state"] != "done":
        raise HTTPException(409, f"the document's state is {document['state']}")
    return FileResponse(DATA / f"{document['id']}.{document['attempt']}.txt")


# What jobs call


@app.get("/files/{file_key}")
async def read_pdf(document: JobsDocument) -> FileResponse:
    return FileResponse(DATA / f"{document['id']}.pdf")


@app.put("/files/{file_key}/text/{attempt}", status_code=204)
async def write_text(request: Request, document: JobsDocument, attempt: int) -> None:
    await save(request, DATA / f"{document['id']}.{attempt}.txt")


# What Fairshare calls


@app.post("/webhook", status_code=204)
async def take_event(request: Request) -> None:
    """An event can come twice, so each step here is safe to repeat."""
    try:
        event = verify_webhook(await request.body(), request.headers, WEBHOOK_SECRET)
    except SignatureError as error:
        raise HTTPException(401, str(error)) from None
    if not isinstance(event, JobEvent) or not event.data.done:
        return
    job = event.data
    document = db.execute(
        "SELECT * FROM documents WHERE id = ? AND customer = ?", [job.labels.get("document"), job.tenant]
    ).fetchone()
    if document is None:
        return
    if job.state is not State.COMPLETED:
        db.execute("UPDATE documents SET state = 'failed' WHERE id = ?", [document["id"]])
    elif job.type == "count-pages":
        await extract(document, job.result["pages"])
    else:
        db.execute(
            "UPDATE documents SET state = 'done', attempt = ? WHERE id = ?", [job.attempt, document["id"]]
        )


async def extract(document: sqlite3.Row, pages: int) -> None:
    db.execute(
        "UPDATE documents SET state = 'extracting', pages = ? WHERE id = ? AND state = 'counting'",
        [pages, document["id"]],
    )
    await fairshare.for_tenant(document["customer"]).submit(
        "extract-text",
        {"url": f"{OWN_URL}/files/{document['file_key']}"},
        size="sm" if pages <= 100 else "md" if pages <= 1_000 else "lg",
        est_cpu_seconds=0.1 + pages * CPU_SECONDS_A_PAGE,
        labels={"document": document["id"]},
        idempotency_key=f"extract-{document['id']}",
    )


def find(condition: str, *values: str) -> sqlite3.Row:
    row: sqlite3.Row | None = db.execute(f"SELECT * FROM documents WHERE {condition}", values).fetchone()
    if row is None:
        raise HTTPException(404, "no such document")
    return row


async def save(request: Request, path: Path) -> None:
    with path.open("wb") as file:
        async for chunk in request.stream():
            if file.tell() + len(chunk) > MAX_FILE_BYTES:
                path.unlink()
                raise HTTPException(413, f"a file may have at most {MAX_FILE_BYTES} bytes")
            file.write(chunk)


def hashed(token: str) -> str:
    return sha256(token.encode()).hexdigest()
