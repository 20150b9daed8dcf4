"""The result of each rule in an audit, and the report that holds them all."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from dq_assets.model.partition import WHOLE
from dq_assets.model.privacy.masking import Json
from dq_assets.model.records.segment import Segment
from dq_assets.model.severity import Severity


class Status(StrEnum):
    SKIPPED = "skipped"
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"

    @property
    def is_bad(self) -> bool:
        return self in (Status.FAIL, Status.ERROR)

    @classmethod
    def of(cls, passed: bool) -> "Status":
        return cls.PASS if passed else cls.FAIL


@dataclass(frozen=True)
class Result:
    """One rule's verdict. Everything in it is safe to show: cell values are already masked."""

    id: str
    table: str
    kind: str
    status: Status
    severity: Severity
    expected: str
    message: str
    observed: Json = None
    failing_rows: int | None = None
    checked_rows: int | None = None
    query: str | None = None
    sample: list[dict[str, Json]] = field(default_factory=list)
    details: Mapping[str, Any] = field(default_factory=dict)
    # Where a failure lies, the best explanation first. It is empty if no segment explains it.
    segments: list[Segment] = field(default_factory=list)
    # What it judged: the `batch` of new rows, each `partition`, the `table`, or the `write` itself.
    scope: str = "batch"
    # For a scheduled check: when, in ISO form, the verdict could change with no commit.
    holds_until: str | None = None
    # Whether a partition that was skipped should be judged again when it closes.
    waits: bool = False
    # The status in each partition that was judged, by key.
    partitions: Mapping[str, Status] = field(default_factory=dict)
    # The version of each table that was read.
    snapshots: Mapping[str, str] = field(default_factory=dict)

    @property
    def bad(self) -> bool:
        return self.status.is_bad

    @property
    def has_failed(self) -> bool:
        """Whether the rule failed, if only in some columns while another ended in an error."""
        return self.status is Status.FAIL or (self.status is Status.ERROR and bool(self.failing_rows))

    @property
    def by_partition(self) -> Mapping[str, Status]:
        """The status in each partition. A result with no partitions has its one status under WHOLE."""
        return self.partitions or {WHOLE: self.status}

    @property
    def failed_partitions(self) -> list[str]:
        """The keys of the partitions in which the rule failed, oldest first."""
        return sorted(key for key, status in self.partitions.items() if key and status is Status.FAIL)

    def to_dict(self) -> dict[str, Any]:
        partitions = {key: status.value for key, status in self.partitions.items()}
        return asdict(self) | {"status": self.status.value, "severity": self.severity.value, "partitions": partitions}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Result":
        partitions = {key: Status(status) for key, status in saved["partitions"].items()}
        typed = {"status": Status(saved["status"]), "severity": Severity(saved["severity"]), "partitions": partitions}
        return cls(**{**saved, **typed})


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...] = ()

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, rule_id: str) -> Result:
        return {result.id: result for result in self.results}[rule_id]

    @property
    def exit_code(self) -> int:
        """The exit code: 2 if a rule ended in error, 1 if one of severity `high` or above failed, else 0."""
        if any(result.status is Status.ERROR for result in self):
            return 2
        return int(any(result.bad and result.severity.at_least(Severity.HIGH) for result in self))

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self]}


def blocks(status: Status, severity: Severity) -> bool:
    """Return whether a result with this status and severity holds its batch."""
    if status is Status.ERROR:
        return severity.at_least(Severity.QUARANTINE)
    return (status, severity) == (Status.FAIL, Severity.BLOCK)


def objection(result: Result) -> str | None:
    """Return the reason why this result holds a batch, or None if it does not."""
    if not blocks(result.status, result.severity):
        return None
    return f"{result.id} could not be checked: {result.message}" if result.status is Status.ERROR else result.message
