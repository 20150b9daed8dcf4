"""PagerDuty's Events API v2."""

from typing import Any

import httpx

from dq_assets.integrations.base import REFUSED, TIMEOUT_SECONDS, DeliveryError, unlogged
from dq_assets.model.incident import Level, Message

MAX_SUMMARY = 1_024
MAX_DETAILS = 50_000  # characters; an event may have 512 KB


class PagerDutySender:
    def __init__(self, routing_key: str, url: str) -> None:
        self._routing_key, self._url = routing_key, url

    def send(self, message: Message) -> None:
        """Sending again is harmless: the dedup key joins the same alert."""
        for key in message.dedup_keys:
            event = {"event_action": "resolve"} if message.occasion == "resolved" else _trigger(message)
            self._post({"routing_key": self._routing_key, "dedup_key": key, **event})

    def _post(self, event: dict[str, Any]) -> None:
        try:
            with unlogged():
                reply = httpx.post(self._url, json=event, timeout=TIMEOUT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise DeliveryError(f"PagerDuty could not be reached ({type(error).__name__})") from None
        if reply.status_code == httpx.codes.BAD_REQUEST:
            # The same event would be refused again, so it is tried only rarely, in case the key has been corrected.
            raise DeliveryError(REFUSED, retry_after=3_600)
        if not reply.is_success:
            wait = reply.headers.get("Retry-After", "")
            raise DeliveryError(
                f"PagerDuty answered {reply.status_code}", min(int(wait), 3_600) if wait.isdecimal() else 0
            )


def _trigger(message: Message) -> dict[str, Any]:
    payload = {
        "summary": message.title[:MAX_SUMMARY],
        "source": message.table or "dq-assets",
        "severity": "critical" if message.level is Level.PAGE else "error",
        "custom_details": {"details": message.body[:MAX_DETAILS], "incidents": message.incident_ids[:1_000]},
    }
    links = [{"href": message.link, "text": "Dagster"}] if message.link else []
    return {"event_action": "trigger", "payload": payload, "links": links, "client": "dq-assets"}
