"""Defines the sensor that sends alerts, and a job for each action on an incident."""

import time
from collections.abc import Callable
from typing import Any

import dagster as dg

from dq_assets.defs.jobs import failing_plainly, job_of
from dq_assets.incidents import actions, mutes
from dq_assets.incidents.delivery import alert_pass
from dq_assets.model.records.incident import Level
from dq_assets.project.workspace import Workspace

# A tick may take 60 s, and a send that starts in time may still hang for a while.
DELIVERY_SECONDS = 25
_Config = dict[str, Any]
_Action = Callable[[_Config], None]


def _text(description: str, *, required: bool = True) -> dg.Field:
    return dg.Field(str, description=description, is_required=required)


def _choice(name: str, *words: str, required: bool = True) -> dg.Field:
    return dg.Field(dg.Enum(name, [dg.EnumValue(word) for word in words]), is_required=required)


# Dagster's open-source UI does not know who is using it.
_BY = {"by": _text("Your name, for the record.")}
_INCIDENT = {"incident": _text("The incident's id, as the alert gives it.")}
_NOTE = {"note": _text("A note for the record.", required=False)}


def _action_job(name: str, op_name: str, fields: dict[str, dg.Field]) -> Callable[[_Action], dg.JobDefinition]:
    """Turn a function into a job that calls it with the run's config. Its docstring describes the job in Dagster."""

    def to_job(action: _Action) -> dg.JobDefinition:
        @dg.op(name=op_name, config_schema=fields)
        def act(context: dg.OpExecutionContext) -> None:
            with failing_plainly():
                action(context.op_config)

        return job_of(act, name, action.__doc__)

    return to_job


def alert_definitions(workspace: Workspace) -> dg.Definitions:
    @dg.sensor(
        name="dq_alerts",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Groups failures into incidents, and tells their owners. A failed tick means a failing channel.",
    )
    def alerts(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        with failing_plainly():
            deadline = time.monotonic() + DELIVERY_SECONDS  # a first tick may spend much of it on the rule files
            done = alert_pass(workspace.refresh(), deadline=deadline)
        for message in done.messages:
            loud = message.level >= Level.ALERT and message.occasion not in ("resolved", "cleared", "acknowledged")
            (context.log.warning if loud else context.log.info)(f"{message.title}\n{message.body}")
        if done.faults:
            raise dg.Failure("; ".join(done.faults))
        return dg.SkipReason("; ".join(message.title for message in done.messages[:10]) or "There are no new alerts.")

    @_action_job("dq_ack", "dq_ack_incident", _INCIDENT | _BY | _NOTE)
    def ack(given: _Config) -> None:
        """Say that you are on an incident. Reminders stop."""
        actions.acknowledge(workspace.refresh(), given["incident"], given["by"], note=given.get("note"))

    @_action_job("dq_assign", "dq_assign_incident", _INCIDENT | {"to": _text("A person or a team.")} | _BY | _NOTE)
    def assign(given: _Config) -> None:
        """Hand an incident to a person or a team."""
        actions.assign(workspace.refresh(), given["incident"], given["to"], given["by"], note=given.get("note"))

    @_action_job("dq_note", "dq_note_incident", _INCIDENT | {"note": _text("The note.")} | _BY)
    def note(given: _Config) -> None:
        """Add a note to an incident, open or closed."""
        actions.add_note(workspace.refresh(), given["incident"], given["note"], given["by"])

    @_action_job("dq_reopen", "dq_reopen_incident", _INCIDENT | _BY | _NOTE)
    def reopen(given: _Config) -> None:
        """Open a closed incident again."""
        actions.reopen(workspace.refresh(), given["incident"], given["by"], note=given.get("note"))

    closing = {
        "as": _choice("DqClosing", "fixed", "expected", "false-alarm"),
        "because": _choice("DqBecause", "one-off", "holiday", "new-normal", required=False),
        "reason": _text("A note for the record.", required=False),
    }

    @_action_job("dq_resolve", "dq_resolve_incident", _INCIDENT | closing | _BY)
    def resolve(given: _Config) -> None:
        """Close an incident as fixed, expected or a false alarm."""
        options = {"mark": given.get("because"), "reason": given.get("reason"), "who": given["by"]}
        actions.resolve(workspace.refresh(), given["incident"], given["as"], **options)

    muting = {
        "target": _text("A table, a pattern such as finance.*, or an incident."),
        "for": _text("How long, such as 2h or 7d."),
        "reason": _text("The reason, which is recorded."),
        "rule": _text("Only this rule.", required=False),
    }

    @_action_job("dq_mute", "dq_mute_alerts", muting | _BY)
    def mute(given: _Config) -> None:
        """Silence messages for a while. Checks and holds go on as before."""
        options = {"rule": given.get("rule"), "who": given["by"]}
        mutes.mute(workspace.refresh(), given["target"], given["for"], given["reason"], **options)

    return dg.Definitions(sensors=[alerts], jobs=[ack, assign, note, reopen, resolve, mute])
