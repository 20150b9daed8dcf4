"""Who may reach the dashboard, and from where."""

import os
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from dq_assets.catalogue.links import dashboard_url
from dq_assets.catalogue.settings import Settings
from dq_assets.model.errors import DqError, Problem, RuleError

TOKEN_VARIABLE = "DQ_DASHBOARD_TOKEN"
MIN_TOKEN_LENGTH = 16
MAX_FORM_BYTES = 32_000
SIGN_IN, STYLESHEET, METRICS = "/sign-in", "/style.css", "/metrics"
_MAKE_ONE = "make one with: openssl rand -hex 32"
_HEADERS = {
    # The pages have no script at all, so text that escaped its quoting could still do nothing.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send our own forms with "Origin: null".
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    token: str | None = field(default=None, repr=False)
    # Where people reach it, which may be a proxy.
    public_url: str = ""

    @classmethod
    def for_address(cls, host: str, settings: Settings, *, proxy_signs_in: bool = False) -> "Access":
        """Refuses to let other machines in without a token."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if token is None and not is_loopback(host):
            raise DqError(f'other machines could reach "{host}", so set {TOKEN_VARIABLE} first; {_MAKE_ONE}')
        if token and (len(token) < MIN_TOKEN_LENGTH or not token.isascii()):
            raise DqError(f"{TOKEN_VARIABLE} needs at least {MIN_TOKEN_LENGTH} characters, all ASCII; {_MAKE_ONE}")
        url = dashboard_url(settings) or ""
        if url and not (url.startswith(("http://", "https://")) and _host_name(url)):
            message = "dashboard_url is not a web address; write it like https://dq.example.com"
            raise RuleError([Problem(settings.place("dashboard_url"), message)])
        if token is None and url and not is_loopback(_host_name(url) or "") and not proxy_signs_in:
            raise DqError(
                f"other machines could reach it through dashboard_url, so set {TOKEN_VARIABLE} first; {_MAKE_ONE}. "
                "If your proxy signs people in, add --proxy-signs-in"
            )
        return cls(token, url)

    @property
    def prefix(self) -> str:
        return urlsplit(self.public_url).path

    def accepts(self, given: str) -> bool:
        return self.token is not None and secrets.compare_digest(given.strip().encode(), self.token.encode())

    def knows_host(self, header: str) -> bool:
        """Any site can point its own name at 127.0.0.1, and would then be free to read an open dashboard."""
        name = _host_name(f"//{header}")
        return name is not None and (is_loopback(name) or name == _host_name(self.public_url))

    def is_own_form(self, request: Request) -> bool:
        """Browsers set both headers themselves, and send the first only to HTTPS and loopback addresses."""
        if site := request.headers.get("sec-fetch-site"):
            return site == "same-origin"
        origin = request.headers.get("origin", "").partition("://")[2]
        return bool(origin) and origin in (request.headers.get("host"), urlsplit(self.public_url).netloc)


def _host_name(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


class Guard(BaseHTTPMiddleware):
    def __init__(self, app: ASGIApp, access: Access) -> None:
        super().__init__(app)
        self._access = access

    async def dispatch(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        # A proxy may or may not have taken the prefix off.
        path, prefix = request.scope["path"].rstrip("/"), self._access.prefix
        request.scope["path"] = (path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path) or "/"
        response = self._refusal(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        access, path, reads = self._access, request.scope["path"], request.method in ("GET", "HEAD")
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and access.accepts(given)
        if access.token is None and not access.knows_host(request.headers.get("host", "")):
            return PlainTextResponse("This dashboard does not go by that name. Set dashboard_url in dq.yaml.", 421)
        if access.token and not has_token and "who" not in request.session and path not in (SIGN_IN, STYLESHEET):
            if "text/html" in request.headers.get("accept", "") and path != METRICS:
                wanted = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?") if reads else "/"
                return RedirectResponse(f"{access.prefix}{SIGN_IN}?{urlencode({'next': wanted})}", 303)
            return PlainTextResponse(
                "Send the token as: Authorization: Bearer TOKEN", 401, {"WWW-Authenticate": "Bearer"}
            )
        if reads:
            return None
        if not has_token and not access.is_own_form(request):
            return PlainTextResponse("Nothing was changed: the request did not come from this dashboard.", 403)
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_FORM_BYTES:
            return PlainTextResponse(f"A form needs a Content-Length of at most {MAX_FORM_BYTES:,} bytes.", 413)
        return None
