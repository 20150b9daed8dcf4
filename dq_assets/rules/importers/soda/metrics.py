"""SodaCL's metrics as SQL, and the rules that hold a metric to a threshold."""

from dataclasses import dataclass, field

from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.values import parse_number
from dq_assets.rules.importers.soda.check import Rule, SodaCheck, column_name, column_sql
from dq_assets.rules.importers.soda.thresholds import Threshold
from dq_assets.rules.importers.soda.validity import ColumnFaults
from dq_assets.rules.importers.sql_templates import fill, spelled

# Soda measures all of a table, while a rule by default measures the rows or partitions that are written.
WHOLE_TABLE = {"scope": "table"}
_PLAIN = ("avg", "sum", "min", "max", "stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp")
_NUMERIC = {
    **{name: f"{name}($value)" for name in _PLAIN},
    **{f"{name}_length": f"{name}(LENGTH($value))" for name in ("avg", "min", "max")},
    "percentile": "PERCENTILE_DISC($share) WITHIN GROUP (ORDER BY $value)",
}
_COUNTED = ("missing_count", "missing_percent", "invalid_count", "invalid_percent", "valid_count")
# Soda rounds a percentage before it compares, and takes that of no rows for 0.
_PERCENT = "COALESCE(ROUND(CAST($count AS DOUBLE) * 100 / NULLIF($rows, 0), 2), 0)"


@dataclass(frozen=True)
class Metric:
    # An aggregate, or a query that returns one value.
    value: exp.Expr
    # The rule's `where` and `scope`.
    options: Rule
    # For a count of bad rows: the row rules that pass exactly if it is 0. Unlike a count, they show the rows.
    if_zero: list[Rule] = field(default_factory=list)

    @property
    def is_query(self) -> bool:
        return isinstance(self.value, exp.Query)

    @property
    def is_row_count(self) -> bool:
        return self.value == sql.count()

    def rules(self, threshold: Threshold) -> list[Rule]:
        """Return the rules that pass if the metric meets the threshold."""
        if self.if_zero and threshold.allows_only_zero:
            return self.if_zero
        value, bounds = self.value, threshold.bounds()
        if threshold.outside:  # bounds cannot say this, so the rule measures whether the threshold is broken
            broken = threshold.broken_by(exp.Subquery(this=value.copy()) if self.is_query else value)
            value, bounds = fill(f"{'SELECT ' * self.is_query}CAST($broken AS INT)", broken=broken), {"max": 0}
        if self.is_query:
            return [{"sql": spelled(value), "expect": bounds, **self.options}]
        if value == sql.count() and all(bound >= 0 for bound in bounds.values()):
            return [{"row_count": bounds, **self.options}]
        return [{"aggregate": {"metric": spelled(value), **bounds}, **self.options}]


def metric_of(name: str, given: list[str], check: SodaCheck) -> Metric:
    """Return the metric of this name with these arguments, or raise ValueError."""
    if (expression := check.get(f"{name} expression")) is not None:
        return Metric(check.dataset.sql(expression), check.where(own_filter=False) | WHOLE_TABLE)
    if (query := check.get(f"{name} query")) is not None:
        return Metric(check.dataset.sql(query, query=True), {})
    if name == "row_count":
        return Metric(sql.count(), check.where() | WHOLE_TABLE)
    if name in ("duplicate_count", "duplicate_percent"):
        return _duplicates(name, given, check)
    if name not in (*_NUMERIC, *_COUNTED):
        raise ValueError(f'{name} is no metric of SodaCL, and the check has no "{name} expression" or "{name} query"')
    if len(given) != 1 + (name == "percentile"):
        raise ValueError(f"{name} takes one column{' and a share' * (name == 'percentile')}")
    faults = ColumnFaults(check, given[0])
    return _numeric(name, given, faults, check) if name in _NUMERIC else _counted(name, faults, check)


def _numeric(name: str, given: list[str], faults: ColumnFaults, check: SodaCheck) -> Metric:
    """Return an aggregate of the values that are neither missing nor invalid."""
    skipped = [sql.negate(fault.predicate) for fault in (*faults.missing[1:], *faults.invalid())]
    share = sql.literal(parse_number(given[1])) if given[1:] else exp.Null()
    return Metric(fill(_NUMERIC[name], value=faults.value, share=share), check.where(*skipped) | WHOLE_TABLE)


def _counted(name: str, faults: ColumnFaults, check: SodaCheck) -> Metric:
    if name.startswith("missing"):
        counted, rules = faults.is_missing(), [fault.rule | check.where() for fault in faults.missing]
    else:
        invalid, is_present = faults.invalid(), sql.negate(faults.is_missing())
        is_invalid = sql.any_of(*(fault.predicate for fault in invalid))
        if name == "valid_count":
            counted, rules = sql.all_of(is_present, sql.negate(is_invalid)), []
        elif invalid:
            where = check.where(*(sql.negate(fault.predicate) for fault in faults.missing[1:]))
            counted, rules = sql.all_of(is_present, is_invalid), [fault.rule | where for fault in invalid]
        else:
            raise ValueError('nothing says which values are valid; add a key such as "valid values"')
    if name.endswith("percent"):
        return Metric(fill(_PERCENT, count=sql.count(counted), rows=sql.count()), check.where() | WHOLE_TABLE)
    return Metric(sql.count(counted), check.where() | WHOLE_TABLE, rules)


def _duplicates(name: str, given: list[str], check: SodaCheck) -> Metric:
    """Return the number of keys that repeat, not of their rows. A key with a NULL part is left out."""
    if not given:
        raise ValueError(f"{name} takes one or more columns")
    key, names = list(map(column_sql, given)), list(map(column_name, given))
    count = fill(
        "SELECT COUNT(*) FROM (SELECT 1 AS one FROM own WHERE $whole GROUP BY $key HAVING COUNT(*) > 1) AS repeated",
        key=key,
        whole=sql.all_of(*map(sql.not_null, key)),
    )
    if name == "duplicate_percent":
        rows = exp.Subquery(this=fill("SELECT COUNT(*) FROM own"))
        percent = fill(f"SELECT {_PERCENT}", count=exp.Subquery(this=count), rows=rows)
        return Metric(percent, check.where() | WHOLE_TABLE)
    return Metric(count, check.where() | WHOLE_TABLE, [{"unique": names if names[1:] else names[0], **check.where()}])
