"""Slack, Teams, e-mail, webhooks and whatever else Apprise reaches."""

import logging
import re

import apprise

from dq_assets.integrations.base import DeliveryError
from dq_assets.model.incident import Message

# Apprise logs addresses and replies, and an address is a secret.
logging.getLogger("apprise").propagate = False
# What starts a mention or a link in some chat service. Apprise escapes Slack's and then restores them.
_MARKUP = re.compile(r"<(?=[!@#]|/?at\b|users/|[a-zA-Z][\w+.-]*:)|(?<![\w.])@(?=\w)|\](?=\()")
_TYPES = {
    "resolved": apprise.NotifyType.SUCCESS,
    "cleared": apprise.NotifyType.SUCCESS,
    "digest": apprise.NotifyType.INFO,
}


def inert(text: str) -> str:
    """It reads the same, and pings or links nothing: a zero-width space breaks each piece of markup."""
    return _MARKUP.sub("\\g<0>\u200b", text)


def _cut(text: str, most: int) -> str:
    return text if not most or len(text) <= most else f"{text[: most - 1]}…"


class AppriseSender:
    def __init__(self, url: str) -> None:
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise DeliveryError("Apprise does not accept its URL; check the scheme and the tokens")

    def send(self, message: Message) -> None:
        # Each service has its own limits; one with no title gets the title in its body.
        title_limit = min(service.title_maxlen for service in self._apprise)
        title = _cut(inert(message.title), title_limit or 250)
        body_limit = min(service.body_maxlen for service in self._apprise) - (0 if title_limit else len(title) + 2)
        kind = _TYPES.get(message.occasion, apprise.NotifyType.FAILURE)
        body = _cut(inert(message.body), max(body_limit, 40))
        if not self._apprise.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT):
            raise DeliveryError("it could not be reached, or refused the message")
