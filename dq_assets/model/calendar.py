"""Public holidays."""

from collections.abc import Container
from datetime import date
from functools import cache


@cache
def holidays_of(country: str | None) -> Container[date]:
    """`country` is a code such as DE, or DE-BY for a subdivision."""
    if not country:
        return ()
    import holidays  # slow to load, and most tables name no country

    nation, _, subdivision = country.partition("-")
    return holidays.country_holidays(nation, subdiv=subdivision or None)


def country_code(text: str) -> str:
    try:
        holidays_of(text.upper())
    except (NotImplementedError, TypeError):
        raise ValueError(f'no holiday calendar is known for "{text}"; write a code like DE, or DE-BY') from None
    return text.upper()
