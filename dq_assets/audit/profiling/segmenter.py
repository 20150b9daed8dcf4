"""Chooses the segment columns of a table, and measures the cube of each partition."""

import hmac
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from dq_assets.audit.profiling.cube_query import START, CubeQuery
from dq_assets.audit.segments.columns import candidate_columns
from dq_assets.engines.base import Engine, is_embedded
from dq_assets.model import sql
from dq_assets.model.columns.types import is_number, is_text
from dq_assets.model.partition import Partition
from dq_assets.model.privacy.masking import Json, mask, to_json
from dq_assets.model.queries.relation import Column, Relation
from dq_assets.model.records.cube import MAX_SEGMENTS, MIN_ROWS, ROWS, Cube, measure, segments_key
from dq_assets.model.records.profile import Profile
from dq_assets.model.table import TableSpec

MAX_COLUMNS, MAX_VALUES, MAX_NUMERIC = 6, 1_000, 8
# No column is added that could split a batch into more groups than this, since each group costs time.
MAX_GROUPS = 100_000
# A column with a longer value is not chosen.
MAX_VALUE_BYTES = 10_000
# The most segments that one scan returns, over all its partitions.
MAX_RETURNED = 1_000_000
# The sums of fewer numbers would give those numbers away.
MIN_SUMMED = 3
_SUMS = ("sized", "logs", "squares")
_IDENTIFIER = re.compile(r"(^|[_.])(id|ID|key|KEY)$|[a-z]Id$")


def hashed(secret: bytes, table: TableSpec, column: str, value: object) -> str:
    """Return the key under which a column's value is stored."""
    return hmac.digest(secret, repr((table.folded_name, column.lower(), value)).encode(), "sha256").hex()[:12]


@dataclass
class Segmenter:
    table: TableSpec
    engine: Engine
    secret: bytes
    # The columns of the table's latest cube. They are kept, so that periods can be compared.
    chosen: Sequence[str] = ()
    # The values that were seen, by their hashes. They are never stored.
    values: dict[str, object] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return segments_key(self.table.segments)

    def is_worthwhile(self, profiles: Sequence[Profile]) -> bool:
        """Return whether these rows need a cube. Even a few do, if they may be added to one."""
        return bool(self.chosen or self.table.segments) or any(one.rows >= MIN_ROWS for one in profiles)

    def cubes(
        self,
        rows: Relation,
        profiles: Mapping[Partition | None, Profile],
        start: exp.Expr | None,
        partition_of: Callable[[Any], Partition | None],
    ) -> dict[Partition | None, Cube]:
        """Return the cube of each profiled partition, or none if no column divides the rows.

        `start` gives a row's partition in SQL, or is None if all rows lie in one.
        """
        largest = max(profiles.values(), key=lambda profile: profile.rows)
        columns = self._choose(rows, largest) if largest.rows else []
        if not columns:
            return {}
        self.chosen = [column.name for column in columns]
        # More are read than stored, so that the period being judged is known exactly.
        most = max(min(2 * MAX_SEGMENTS, MAX_RETURNED // len(profiles)), 100)
        query, names = self._query(rows, columns, list(profiles.values())).on(rows, start, most)
        found = self.engine.run(query)
        keys, labels = self._keys(found, columns)
        numbers = {name: found[f"_dq_m{at}"].fill_null(0).to_numpy() for at, name in enumerate(names)}
        for column in (name.partition(":")[2] for name in names if name.startswith(measure("sized", ""))):
            is_safe = numbers[measure("sized", column)] >= MIN_SUMMED
            numbers |= {name: numbers[name] * is_safe for name in (measure(one, column) for one in _SUMS)}
        starts = (found[START].combine_chunks() if start else pa.repeat(0, len(found))).dictionary_encode()
        cubes, places = {}, starts.indices.to_numpy()
        for number, moment in enumerate(starts.dictionary.to_pylist()):
            (own,) = np.nonzero(places == number)
            cut_at = int(numbers[ROWS][own].min()) if len(own) == most else 0
            measured = {name: values[own] for name, values in numbers.items()}
            cubes[partition_of(moment)] = Cube.of(labels, keys[own], measured, cut_at)
        return cubes

    def _choose(self, rows: Relation, profile: Profile) -> list[Column]:
        candidates = candidate_columns(rows, self.table)
        if self.table.segments is not None:
            return candidates[:MAX_COLUMNS]
        known = {one.name: profile.columns[one.name] for one in candidates if one.name in profile.columns}
        sizes = {name: (one.distinct or 0) + bool(one.nulls) for name, one in known.items()}
        chosen = [name for name in self.chosen if name in sizes][:MAX_COLUMNS]
        # An integer with few values is as often a quantity as a code, so it must be named to be used.
        fitting = [
            one.name
            for one in candidates
            if not is_number(one.type) and 2 <= sizes.get(one.name, 0) <= min(MAX_VALUES, profile.rows // 2)
        ]
        for name in sorted(fitting, key=sizes.__getitem__) if profile.rows >= MIN_ROWS else ():
            groups = min(profile.rows, math.prod(sizes[one] for one in (*chosen, name)))
            has_room = name not in chosen and len(chosen) < MAX_COLUMNS and groups <= MAX_GROUPS
            if has_room and not self._has_long_text(rows, rows.column(name)):
                chosen.append(name)
        return [one for one in candidates if one.name in chosen]

    def _has_long_text(self, rows: Relation, column: Column) -> bool:
        """Say whether the column holds documents, which this process could not group by within its memory."""
        if not is_text(column.type) or not is_embedded(self.engine):
            return False
        is_long = sql.compare(sql.call("strlen", column.sql), exp.GT, sql.literal(MAX_VALUE_BYTES))
        return bool(self.engine.run(rows.select(sql.literal(1), where=is_long).limit(1)).num_rows)

    def _query(self, rows: Relation, columns: Sequence[Column], profiles: Sequence[Profile]) -> CubeQuery:
        """Return a query that leaves out the counts which the profiles show to be zero."""
        table, profiled = self.table, rows.columns(profiles[0].columns)
        labels = {name.lower() for name in (*table.key, *(one.name for one in columns))}
        labels |= {table.partition_by.column.lower()} if table.partition_by else set()
        numbers = [
            one
            for one in profiled
            if is_number(one.type)
            and not (one.name.lower() in labels or table.is_pii(one.name) or _IDENTIFIER.search(one.name))
        ]
        numbers = sorted(numbers, key=lambda one: pa.types.is_integer(one.type))[:MAX_NUMERIC]
        signed = [one for one in numbers if any((part.columns[one.name].min or 0) <= 0 for part in profiles)]
        with_nulls = [one for one in profiled if any(part.columns[one.name].nulls for part in profiles)]
        return CubeQuery(columns, with_nulls, numbers, signed)

    def _keys(self, found: pa.Table, columns: Sequence[Column]) -> tuple[np.ndarray, dict[str, dict[str, Json]]]:
        """Return the key of each segment, and the labels of each column's values."""
        hashes, labels = [np.zeros(len(found), np.uint64)], {}
        for at, column in enumerate(columns):
            values = pc.dictionary_encode(found[f"_dq_c{at}"].combine_chunks(), null_encoding="encode")
            seen = [(hashed(self.secret, self.table, column.name, one), one) for one in values.dictionary.to_pylist()]
            self.values.update(seen)
            shown = to_json if self.table.shows(column.name) else mask
            labels[column.name] = {key: shown(value) for key, value in seen}
            of_row = np.array([int(key, 16) for key, _ in seen], np.uint64)[values.indices.to_numpy()]
            hashes.append(of_row * (found[f"_dq_g{at}"].to_numpy() == 0))
        return np.sort(hashes, axis=0)[-2:].T, labels
