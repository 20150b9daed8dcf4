"""Scorecards, service levels, coverage and noise."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time, timedelta

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from dq_assets.model.clock import current_time
from dq_assets.reports.coverage import coverage as measure_coverage
from dq_assets.reports.noise import noise as rank_noise
from dq_assets.reports.scorecards import NO_OWNER
from dq_assets.reports.scorecards import scorecards as measure_scorecards
from dq_assets.reports.service_levels import DEFAULT_DAYS, DEFAULT_TARGET, Window, response_times
from dq_assets.reports.service_levels import service_levels as measure_service_levels
from dq_assets.reports.table_history import Reading, Series
from dq_assets.web.charts import chart, sparkline
from dq_assets.web.paging import paged
from dq_assets.web.site import Site

MAX_DAYS = 366
MAX_SEVERE = 50
LISTED = 15


def _window(request: Request, default_days: int = DEFAULT_DAYS) -> Window:
    asked = request.query_params
    days = asked.get("days") or str(default_days)
    if not (days.isdecimal() and len(days) < 9 and 1 <= int(days) <= MAX_DAYS):
        raise HTTPException(400, f'days is "{days}"; give a whole number from 1 to {MAX_DAYS}')
    return Window(current_time(None), int(days), asked.get("domain") or None, asked.get("owner") or None)


def _target(request: Request) -> float:
    asked = request.query_params.get("target")
    try:
        target = float(asked.strip().removesuffix("%")) / 100 if asked else DEFAULT_TARGET
    except ValueError:
        target = 0
    if not 0.01 <= target <= 0.999999:
        raise HTTPException(400, f'target is "{asked}"; give a percentage from 1 to 99.9999, like 99.5')
    return target


def scorecards(site: Site, request: Request) -> Response:
    workspace, window = site.workspace(), _window(request)
    with workspace.store.read() as records:
        cards = measure_scorecards(workspace.catalogue, records, window)
    readings = [
        Reading(datetime.combine(one.day, time()), one.day.isoformat(), one.counts.score)
        for one in cards.overall.trend
        if one.counts.score is not None
    ]
    groups = {"dimension": cards.dimensions, "domain": cards.domains, "owner": cards.owners}
    return site.render(
        request,
        "scorecards.html",
        window=window,
        overall=cards.overall,
        no_owner=NO_OWNER,
        trend=len(readings) > 1 and chart(Series("Score", readings, is_share=True), site.batch_url, wide=True),
        groups={name: paged(request, found, f"{name}s", LISTED) for name, found in groups.items()},
        sparkline=lambda card: sparkline([one.counts.score for one in card.trend]),
    )


def service_levels(site: Site, request: Request) -> Response:
    workspace, window, target = site.workspace(), _window(request), _target(request)
    with workspace.store.read() as records:
        levels = measure_service_levels(workspace.catalogue, records, window, target)
        times = response_times(workspace.catalogue, records, window)
    return site.render(
        request,
        "service_levels.html",
        window=window,
        target=f"{target * 100:g}",
        met=Counter(level.met for level in levels),
        levels=paged(request, levels, "promises", LISTED),
        overall=times.overall,
        owners=paged(request, times.by_owner, "owners", LISTED),
    )


def coverage(site: Site, request: Request) -> Response:
    workspace = site.workspace()
    with workspace.store.read() as records:
        history = records.firings.by_rule()
    found = measure_coverage(
        workspace.catalogue, history, current_time(None), MAX_SEVERE, workspace.discovered.values()
    )
    lists: dict[str, Sequence[object]] = {
        "untimely": found.critical_without_timeliness,
        "gaps": found.gaps,
        "quiet": found.quiet_rules or [],
        "loads": found.overloaded_owners,
        "ungated": found.ungated_edges,
    }
    return site.render(
        request,
        "coverage.html",
        coverage=found,
        max_severe=MAX_SEVERE,
        problems=workspace.catalogue.all_problems(),
        **{name: paged(request, rows, name, LISTED) for name, rows in lists.items()},
    )


def noise(site: Site, request: Request) -> Response:
    workspace, window = site.workspace(), _window(request, 90)
    with workspace.store.read() as records:
        found = rank_noise(records.incidents.since(window.now - timedelta(days=window.days)), window.now)
    return site.render(request, "noise.html", window=window, page=paged(request, found))
