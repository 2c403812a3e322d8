"""Serves the console's files. They hold no data, so only the calls that they make need the admin token."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(prefix="/console", include_in_schema=False)

_FILES = StaticFiles(directory=Path(__file__).with_name("static"))
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{use} 'none'" for use in ("base-uri", "form-action", "frame-ancestors")),
    # With no policy to make trusted markup, the browser refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Checked on every load, so that an upgrade leaves no old module in a browser's cache.
    "Cache-Control": "no-cache",
}


@router.api_route("", methods=["GET", "HEAD"])
async def get_console(request: Request) -> Response:
    return await get_console_file("index.html", request)


@router.get("/")
async def drop_trailing_slash() -> Response:
    """The page's addresses are relative to /console, so that a proxy may put it under a prefix."""
    return RedirectResponse("../console")


@router.get("/{path:path}")
async def get_console_file(path: str, request: Request) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
