"""CSV in which users' text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

# Where a cell could start: a spreadsheet that is set to another separator splits at these too. Some take wide signs.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 9)
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """The columns are all the rows' keys. Numbers stay numbers, negative ones too."""
    text = io.StringIO()
    columns = dict.fromkeys(key for row in rows for key in row)
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
