"""The list of tables, one table, and one batch."""

from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from dq_assets.alerts.messages import consumers_of
from dq_assets.model.errors import suggestion
from dq_assets.reports.status import HEALTHS, TableStatus, statuses, worst_first
from dq_assets.reports.table_history import table_series
from dq_assets.store.exports import LastGood
from dq_assets.web.charts import chart
from dq_assets.web.paging import paged
from dq_assets.web.site import Site
from dq_assets.workflows.alerting import composer

PERIODS, HOURLY_PERIODS = 90, 168
RULES_PER_PAGE, CHARTS_PER_PAGE, LISTED_BATCHES, LISTED_INCIDENTS = 25, 6, 500, 10


def tables(site: Site, request: Request) -> Response:
    workspace, asked = site.workspace(), request.query_params
    with workspace.store.read() as records:
        found = statuses(workspace.catalogue, records)
    words = asked.get("q", "").lower().split()[:20]

    def is_wanted(one: TableStatus) -> bool:
        facts = {"status": one.health, "domain": one.table.domain, "owner": one.table.owner or ""}
        text = " ".join([one.table.name, *facts.values()]).lower()
        same = (value.lower() == asked[key].lower() for key, value in facts.items() if asked.get(key))
        return all(same) and all(word in text for word in words)

    return site.render(
        request, "tables.html", page=paged(request, worst_first(filter(is_wanted, found))), healths=HEALTHS
    )


def table(site: Site, request: Request) -> Response:
    workspace, name = site.workspace(), request.path_params["name"]
    catalogue = workspace.catalogue
    with workspace.store.read() as records:  # first, since without the store the catalogue lacks discovered tables
        spec = catalogue.find(name)
        if spec is None:
            hint = suggestion(name, (one.name for one in catalogue), 5)
            raise HTTPException(404, f'There is no table "{name}"; {hint}')
        (status,) = statuses(catalogue, records, spec)
        failing = {finding.rule_id for finding in records.findings.of(spec.name)}
        failing |= {failure.rule_id for failure in records.failures.lasting(spec.name)}
        rules = paged(request, sorted(spec.rules, key=lambda rule: rule.id not in failing), "checks", RULES_PER_PAGE)
        periods = HOURLY_PERIODS if spec.partition_by and spec.partition_by.grain == "hour" else PERIODS
        # Monitors are charted whichever page of the rules is shown.
        monitors = [rule for rule in spec.rules if rule.is_statistical][:RULES_PER_PAGE]
        read = {rule.id: rule for rule in (*monitors, *rules.rows)}
        past = {rule_id: records.batches.results_of(spec.name, rule_id, periods) for rule_id in read}
        profiles = records.profiles.latest(spec.name, periods, spec.zone)
        batches = records.batches.listed(spec.name, LISTED_BATCHES)
        incidents = records.incidents.of(spec.name, LISTED_INCIDENTS)
        audited = LastGood(status.state.audited_version, status.state.audited_at, status.state.last_batch_id)
        last_good = records.exports.last_good().get(spec.name.lower(), audited) if status.holds else audited
        dagster_link = composer(workspace, records).link(spec.name)
    found = table_series(spec, profiles, [(rule, past[rule.id]) for rule in read.values()])
    series = paged(request, found, "metrics", CHARTS_PER_PAGE)
    # They go in pairs, so of an odd number the first takes a whole row.
    wide = series.rows[0] if len(series.rows) % 2 else None
    charts = [(one, chart(one, site.batch_url, wide=one is wide), one is wide) for one in series.rows]
    return site.render(
        request,
        "table.html",
        table=spec,
        status=status,
        last_good=last_good,
        series=series,
        charts=charts,
        failing=failing,
        rules=rules,
        past=past,
        batches=paged(request, batches, "batches", 10),
        incidents=incidents,
        parents=[edge.parent for edge in catalogue.lineage.parents(spec.name)],
        children=[edge.child for edge in catalogue.lineage.children(spec.name)],
        consumers=consumers_of(spec),
        dagster_link=dagster_link,
    )


def batch(site: Site, request: Request) -> Response:
    workspace, batch_id = site.workspace(), request.path_params["id"]
    with workspace.store.read() as records:
        record = records.decisions.record(batch_id)
        dagster_url = composer(workspace, records).dagster_url
    if record is None:
        raise HTTPException(404, f'There is no batch "{batch_id}" in the store. An old one may be past its retention.')
    run_id, results = record.batch.run_id, sorted(record.report, key=lambda result: not result.bad)
    return site.render(
        request,
        "batch.html",
        record=record,
        results=paged(request, results, "verdicts"),
        rules={rule.id: rule for rule in record.basis.definition.rules} if record.basis else {},
        run_link=run_id and f"{dagster_url}/runs/{quote(run_id, safe='')}",
    )
