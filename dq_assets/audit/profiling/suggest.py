"""Drafts rules from facts about columns. A rule is drafted only if the data obeys it and seems likely to go on so."""

import re
from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime
from decimal import ROUND_FLOOR, Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from dq_assets.audit.planner import Planner
from dq_assets.audit.profiling.column_facts import ColumnFacts, measure_columns, words_of
from dq_assets.audit.profiling.personal import personal_columns
from dq_assets.checks.rows.membership import BUILT_IN_SETS
from dq_assets.model.columns.types import is_moment, is_number, is_text
from dq_assets.model.errors import DataError
from dq_assets.model.privacy.pii import overlaps
from dq_assets.model.queries.relation import Relation
from dq_assets.model.wording import counted

Draft = dict[str, Any]

# With no exception in 100 rows, the true rate is probably below 3%. With fewer, the column's name must agree.
ENOUGH_ROWS = 100
ENOUGH_FOR_ANY_KEY = 10_000
MAX_CATEGORIES = 12
LEAST_PER_CATEGORY = 5
MAX_SEGMENT_COLUMNS = 6
# A label with this many digits could be a phone or account number, in a form that no pattern knows.
PHONE_DIGITS = 7


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_KEY = _vocabulary("id key uuid guid pk sk")
_CATEGORY = _vocabulary(
    "status state type kind method category channel tier level stage segment class priority plan mode"
)
_PERSONAL = _vocabulary(
    "name firstname lastname surname username user login email mail phone mobile address street zip postcode ssn iban "
    "card passport password secret token birth dob gender sex race ethnicity religion diagnosis condition salary "
    "author owner assignee manager by employee patient person contact agent"
)
_SENSITIVE = _vocabulary(
    "customer client member buyer seller driver passenger student initials nationality citizenship marital orientation "
    "political party union health medical disease disability blood pregnant smoker income age ip postal zipcode"
)
_PLAIN = _vocabulary(
    "currency country region market source platform device os browser app version environment carrier origin "
    "destination dest size language locale department warehouse brand unit provider"
)
_OPEN_ENDED = _KEY | _vocabulary(
    "city country version date day week month quarter year period batch file sku product model brand campaign title "
    "description comment note text message url host customer vendor supplier company store"
)
_SIGNED = _vocabulary(
    "delay delta diff difference change balance profit margin net offset temp temperature dewp growth adjustment "
    "return gain loss pnl score alt altitude elevation lat lon lng latitude longitude tz x y z"
)
_COUNTED = _vocabulary("count quantity qty price age distance duration weight size seats")
_AHEAD = _vocabulary(
    "due expiry expires expiration end ends until to next planned scheduled sched expected estimated eta deadline "
    "renewal maturity valid effective start starts delivery forecast"
)
# The best watermark first: a loader's own time, then one that an update moves too.
_WRITTEN = (
    _vocabulary("loaded load ingested ingestion synced inserted imported extracted etl"),
    _vocabulary("updated modified"),
    _vocabulary("created"),
)
_NATURAL_RANGES = {
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
    "quarter": (1, 4),
    **dict.fromkeys(("lat", "latitude"), (-90, 90)),
    **dict.fromkeys(("lon", "lng", "longitude"), (-180, 180)),
}
_STANDARDS = {"currency": "iso_4217", "country": "iso_3166"}


def suggest(rows: Relation, planner: Planner, now: datetime, pii: Collection[str] = ()) -> Draft:
    """Return the keys of a rule file for these rows. Each rule has its reason, and none quotes a personal value.

    `pii` names the columns that are known to be personal. The draft lists them, and those that look so.
    """
    columns = measure_columns(rows, planner, partial(_may_be_key, rows.name))
    if not columns or not columns[0].rows:
        raise DataError(f"{rows.name} has no rows to learn from; give data that is typical of the table")
    pii = [*pii, *(name for name in personal_columns(rows, planner) if not overlaps(name, pii))]
    drafts: list[Draft] = [{"row_count": {"min": 1}, "reason": "An empty table usually means that a load failed."}]
    key = next((found for found in columns if found.distinct == found.rows), None)
    if key:
        reason = f"It looks like the key, and does not repeat in {counted(key.rows, 'row')}."
        drafts.append({"primary_key": key.column.name, "reason": reason})
    drafts += _presence([found for found in columns if found is not key])
    for found in (found for found in columns if found.present):
        if found is not key and found.distinct == found.present >= ENOUGH_FOR_ANY_KEY:
            reason = f"No repeat among {counted(found.present, 'value')}."
            drafts.append({"unique": found.column.name, "reason": reason})
        if found.least is None or found.greatest is None:
            continue
        if is_number(found.column.type):
            drafts += _range(found)
        elif is_moment(found.column.type):
            drafts += _past(found, now)
        elif is_text(found.column.type):
            drafts += _text(found, may_quote=not overlaps(found.column.name, pii))
    plain = [found for found in columns if not overlaps(found.column.name, pii)]
    return ({"pii": pii} if pii else {}) | _watermark(plain) | _categories(plain) | {"checks": drafts}


def _watermark(columns: list[ColumnFacts]) -> Draft:
    """Draft `loaded_at` from a time that no row lacks, and whose name says that it is when the row was written."""
    times = [one for one in columns if is_moment(one.column.type) and one.present == one.rows]
    named = (one.column.name for words in _WRITTEN for one in times if _says(one, words))
    return {"loaded_at": name} if (name := next(named, None)) else {}


def _categories(columns: list[ColumnFacts]) -> Draft:
    """Draft `segments` from the categories with the fewest values, and `unmasked` from those that are surely plain."""
    found = sorted(filter(_is_category, columns), key=lambda one: one.about_distinct)[:MAX_SEGMENT_COLUMNS]
    found.sort(key=lambda one: one.position)
    keys = {"segments": found, "unmasked": list(filter(_is_plain, found))}
    return {key: [one.column.name for one in listed] for key, listed in keys.items() if listed}


def _is_category(found: ColumnFacts) -> bool:
    """Whether the column divides the rows into groups, and does not look personal."""
    if _says(found, _PERSONAL | _SENSITIVE) or found.rows < ENOUGH_ROWS:
        return False
    if pa.types.is_boolean(found.column.type):
        return found.present > 0
    values = len(found.counts or ())
    return 2 <= values <= found.present / LEAST_PER_CATEGORY


def _is_plain(found: ColumnFacts) -> bool:
    """Whether a category's values are labels or short codes. Capitalised words could be people's names."""
    values = [value for value, _ in found.counts or ()]
    is_named = (words_of(found.column.name) or [""])[-1] in _CATEGORY | _PLAIN
    label = r"[\w .+/-]{0,30}" if is_named else r"[A-Z\d]{1,3}"
    if any(sum(map(str.isdigit, value)) >= PHONE_DIGITS for value in values):
        return False
    return bool(values) and not _says(found, _KEY) and all(re.fullmatch(label, value) for value in values)


def _says(found: ColumnFacts, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words_of(found.column.name))


def _may_be_key(table: str, found: ColumnFacts) -> bool:
    """Whether the column looks like the table's key. In a small sample, other columns are often unique by accident."""
    if not (is_text(found.column.type) or pa.types.is_integer(found.column.type)):
        return False
    *subject, last = words_of(found.column.name) or [""]
    entity = (words_of(table.rpartition(".")[2]) or [""])[-1]
    if last in _KEY and (not subject or entity in (subject[-1], f"{subject[-1]}s", f"{subject[-1]}es")):
        return True
    if found.position == 0 and last not in _KEY:
        is_code = found.longest is not None and not re.search(r"\s", found.least + found.greatest)
        return (
            is_code and found.rows >= ENOUGH_ROWS and not _says(found, _PERSONAL) and found.likely_format != "iso_date"
        )
    return last in _KEY and found.rows >= (10 * ENOUGH_ROWS if found.position == 0 else ENOUGH_FOR_ANY_KEY)


def _presence(columns: list[ColumnFacts]) -> Iterator[Draft]:
    full = [
        found for found in columns if found.present == found.rows and (found.rows >= ENOUGH_ROWS or _says(found, _KEY))
    ]
    if full:
        reason = f"Never missing in {counted(full[0].rows, 'row')}."
        yield {"not_null": [found.column.name for found in full], "reason": reason}
    for found in columns:
        missing = Decimal(found.rows - found.present) / found.rows
        if found.rows >= ENOUGH_ROWS and 0 < missing <= Decimal("0.05"):
            mostly = (Decimal("0.95") - 3 * missing).quantize(Decimal("0.01"), ROUND_FLOOR)
            reason = (
                f"Missing in {found.rows - found.present:,} of {counted(found.rows, 'row')}; this allows for a bad day."
            )
            yield {"not_null": found.column.name, "mostly": mostly, "severity": "warn", "reason": reason}


def _range(found: ColumnFacts) -> Iterator[Draft]:
    """Draft only the bounds that follow from the column's meaning, since observed bounds move as data arrives."""
    name = found.column.name
    if found.nans or _says(found, _KEY):
        return
    low, high = _NATURAL_RANGES.get(name.lower(), (None, None))
    if low is not None and low <= found.least and found.greatest <= high:
        yield {"range": {"column": name, "min": low, "max": high}, "reason": f"The natural range of {name}."}
    elif found.least >= 0 and not _says(found, _SIGNED) and (found.present >= ENOUGH_ROWS or _says(found, _COUNTED)):
        yield {"range": {"column": name, "min": 0}, "reason": f"None of {found.present:,} values is negative."}


def _past(found: ColumnFacts, now: datetime) -> Iterator[Draft]:
    newest: date = found.greatest
    if isinstance(newest, datetime):
        is_past = newest.replace(tzinfo=newest.tzinfo or now.tzinfo or UTC) <= now
    else:
        is_past = newest <= now.date()
    if is_past and not _says(found, _AHEAD):
        yield {"not_in_future": found.column.name, "reason": "It seems to record when something happened."}


def _text(found: ColumnFacts, *, may_quote: bool) -> Iterator[Draft]:
    name, values = found.column.name, sorted(value for value, _ in found.counts or ())
    standard = next((_STANDARDS[word] for word in words_of(name) if word in _STANDARDS), None)
    if found.in_format == found.present:
        reason = f"All {found.present:,} values have this form."
        yield {"matches": {"column": name, "format": found.likely_format}, "reason": reason}
    elif standard and values and set(values) <= set(BUILT_IN_SETS[standard]()):
        reason = "Every value is a code of this standard."
        yield {"accepted_values": {"column": name, "set": standard}, "reason": reason}
    elif may_quote and _is_closed_list(found):
        reason = (
            f"Only these occur in {counted(found.present, 'row')}, and none is rare. Add any that are valid but unseen."
        )
        yield {"accepted_values": {"column": name, "values": values}, "severity": "warn", "reason": reason}
    elif _is_fixed_code(found):
        reason = f"All {found.present:,} values are codes of this length."
        length = {"column": name, "min": found.shortest, "max": found.longest}
        yield {"length": length, "severity": "warn", "reason": reason}


def _is_closed_list(found: ColumnFacts) -> bool:
    """Whether the column's values seem to be a complete list of categories that identify nobody."""
    counts = dict(found.counts or ())
    is_named = (words_of(found.column.name) or [""])[-1] in _CATEGORY
    if (
        not 2 <= len(counts) <= MAX_CATEGORIES
        or _says(found, _PERSONAL)
        or (_says(found, _OPEN_ENDED) and not is_named)
    ):
        return False
    label = r"[A-Za-z][A-Za-z_ -]*\d?" if is_named else r"[a-z_]+|[A-Z_]+"
    return (
        all(re.fullmatch(label, value) for value in counts)
        and min(counts.values()) >= max(LEAST_PER_CATEGORY, found.present / 1000)
        and found.present >= (ENOUGH_ROWS if is_named else 10 * ENOUGH_ROWS)
    )


def _is_fixed_code(found: ColumnFacts) -> bool:
    """Whether all values are codes of one length. A code that ends in a number may yet gain a digit."""
    varied = found.about_distinct > MAX_CATEGORIES and found.present >= ENOUGH_ROWS
    return varied and found.shortest == found.longest and not re.search(r"\d\d$", found.greatest)
