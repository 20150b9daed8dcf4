"""The dashboard's addresses, and what it shows when a page cannot be made."""

from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from importlib.resources import files

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from dq_assets.model.errors import DataError, DqError, StoreError
from dq_assets.web.access import METRICS, SIGN_IN, STYLESHEET, Access, Guard
from dq_assets.web.metrics import exposition
from dq_assets.web.pages import incidents, overview, reports, sign_in, tables
from dq_assets.web.site import Site
from dq_assets.workflows.workspace import Workspace

SESSION_SECONDS = 7 * 24 * 3600


def dashboard(workspace: Workspace, access: Access) -> Starlette:
    site = Site(workspace, access)
    pages = {
        "/": overview.overview,
        "/tables": tables.tables,
        "/tables/{name:path}": tables.table,
        "/batches/{id}": tables.batch,
        "/incidents": incidents.incidents,
        "/incidents/{id}": incidents.incident,
        "/scorecards": reports.scorecards,
        "/service-levels": reports.service_levels,
        "/coverage": reports.coverage,
        "/noise": reports.noise,
        METRICS: _metrics,
        STYLESHEET: _stylesheet,
    }
    forms = [_form(site, "/incidents/{id}", incidents.act)]
    middleware = [Middleware(Guard, access)]
    if access.token:
        pages[SIGN_IN] = sign_in.form
        forms += [_form(site, SIGN_IN, sign_in.sign_in), _form(site, "/sign-out", sign_in.sign_out)]
        # Signed with the token, so that changing the token signs everybody out.
        sessions = Middleware(
            SessionMiddleware,
            secret_key=access.token,
            session_cookie="dq_session",
            max_age=SESSION_SECONDS,
            path=access.prefix or "/",
            https_only=access.public_url.startswith("https://"),
        )
        middleware.insert(0, sessions)
    return Starlette(
        routes=[*(Route(path, partial(page, site)) for path, page in pages.items()), *forms],
        middleware=middleware,
        exception_handlers=dict.fromkeys((HTTPException, DqError), partial(_trouble, site)),
    )


def _form(site: Site, path: str, handle: Callable[[Site, Request, Mapping[str, str]], Response]) -> Route:
    async def submit(request: Request) -> Response:
        async with request.form(max_files=0) as form:
            fields = {name: str(value).strip() for name, value in form.items()}
        return await run_in_threadpool(handle, site, request, fields)

    return Route(path, submit, methods=["POST"])


def _metrics(site: Site, request: Request) -> Response:
    body, content_type = exposition(site.workspace())
    return Response(body, headers={"Content-Type": content_type})


def _stylesheet(site: Site, request: Request) -> Response:
    return Response(files("dq_assets.web").joinpath("static/style.css").read_bytes(), media_type="text/css")


def _trouble(site: Site, request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, heading, detail = error.status_code, HTTPStatus(error.status_code).phrase, error.detail
    elif isinstance(error, DataError):
        status, heading, detail = 409, "Nothing was changed", str(error)
    else:
        cause = "The store" if isinstance(error, StoreError) else "The project's files"
        status, heading, detail = 503, f"{cause} cannot be read, so no table's health is known", str(error)
    if request.scope["path"] == METRICS:
        return PlainTextResponse(detail, status)
    return site.render(request, "trouble.html", status, heading=heading, detail=detail, is_outage=status == 503)
