"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request

Item = TypeVar("Item")
PAGE_SIZE = 50


@dataclass(frozen=True)
class Page(Generic[Item]):
    rows: Sequence[Item]
    # Counted from 1.
    first: int
    total: int
    previous: str | None
    next: str | None


def with_query(request: Request, **changes: object) -> str:
    """A link to the same page with some parameters changed."""
    return "?" + urlencode({key: value for key, value in {**request.query_params, **changes}.items() if value})


def paged(request: Request, items: Sequence[Item], key: str = "page", size: int = PAGE_SIZE) -> Page[Item]:
    """`key` tells apart the lists of one page. A number past the end gives the last page, since lists shrink."""
    asked, last = request.query_params.get(key, "")[:9], max(-(-len(items) // size), 1)
    number = min(max(int(asked), 1), last) if asked.isdecimal() else 1
    start = (number - 1) * size

    def link(to: int) -> str | None:
        return f"{with_query(request, **{key: to})}#{key}" if 1 <= to <= last else None

    return Page(items[start : start + size], start + 1, len(items), link(number - 1), link(number + 1))
