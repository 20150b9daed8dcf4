"""Trades the token for a signed cookie."""

import re
from collections.abc import Mapping

from starlette.requests import Request
from starlette.responses import Response

from dq_assets.web.access import SIGN_IN
from dq_assets.web.site import Site

MAX_NAME_LENGTH = 80


def form(site: Site, request: Request) -> Response:
    return site.render(request, "sign_in.html", name="", refused=False, max_name=MAX_NAME_LENGTH)


def sign_in(site: Site, request: Request, fields: Mapping[str, str]) -> Response:
    name = fields.get("name", "")[:MAX_NAME_LENGTH]
    if not site.access.accepts(fields.get("token", "")):
        return site.render(request, "sign_in.html", 401, name=name, refused=True, max_name=MAX_NAME_LENGTH)
    request.session["who"] = name or "dashboard"
    wanted = request.query_params.get("next", "")
    # `//host` and `/\host` lead to another site.
    return site.redirect(wanted if re.match(r"/[a-z?]", wanted) else "/")


def sign_out(site: Site, request: Request, fields: Mapping[str, str]) -> Response:
    request.session.clear()
    return site.redirect(SIGN_IN)
