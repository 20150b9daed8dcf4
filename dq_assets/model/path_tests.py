"""Applies a row rule to the values at the end of paths. The kind sees each value as if it were a column."""

from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from dq_assets.model import sql
from dq_assets.model.check import RowCheck, RowTest
from dq_assets.model.columns.types import sql_type
from dq_assets.model.errors import DataError
from dq_assets.model.queries import elements
from dq_assets.model.queries.paths import Path, follow, is_path
from dq_assets.model.queries.relation import Column
from dq_assets.model.scope import Scope


def row_test(check: RowCheck, scope: Scope) -> RowTest:
    """Return the check's test of the scope's rows. On a path, a row fails if any of its values does."""
    names = check.column_names()
    if not any(is_path(scope.unfiltered, name) for name in names):
        return check.test(scope)
    if check.lists_columns and len(names) > 1:
        tests = [row_test(check.on_columns((name,)), scope) for name in names]
        parts = {test.columns[0].name: test.failing for test in tests}
        causes = {name: cause for test in tests for name, cause in test.causes.items()}
        return RowTest(
            sql.any_of(*parts.values()), columns=[test.columns[0] for test in tests], parts=parts, causes=causes
        )
    is_one_value = not check.reads_key
    paths = {name: follow(scope.unfiltered, name, in_lambdas=is_one_value) for name in names}
    for name, path in paths.items():
        if path.has_elements and check.no_elements:  # a contract's rules are not read from a rule file
            raise DataError(check.refusal_of(name))
    path = paths[names[0]] if is_one_value else _joined(paths)
    if is_one_value and path.is_json:
        failing, judged = _of_json(check, scope, path)
    else:
        given = {name: one.as_text() if one.is_json else one.value for name, one in paths.items()}
        failing, judged = _of_values(check, scope, given)
    shown = [
        replace(one, levels=path.levels if one.has_elements else one.levels).first(failing) for one in paths.values()
    ]
    # A misspelt name that starts with a text column's fails every row, and this tells its author why.
    in_json = ", ".join(name for name, one in paths.items() if one.is_json)
    causes = {f"text that is not JSON with the shape of {in_json}": path.any(exp.false())} if in_json else {}
    return RowTest(path.any(failing), judged if sql.is_true(judged) else path.any(judged), shown, causes=causes)


def _of_values(check: RowCheck, scope: Scope, given: dict[str, Column]) -> tuple[exp.Expr, exp.Expr]:
    """Return predicates for a value that fails and for one that is judged. `nulls` is applied here, to each value."""
    test = check.test(replace(scope, path_values=given))
    if scope.rule.nulls_fail and not sql.is_true(test.judged):
        return sql.any_of(sql.negate(test.judged), test.failing), exp.true()
    return sql.all_of(test.judged, test.failing), test.judged


def _of_json(check: RowCheck, scope: Scope, path: Path) -> tuple[exp.Expr, exp.Expr]:
    """Judge each JSON value as a column of its type would be judged. One of a type that the rule refuses fails."""
    (name,) = check.column_names()
    branches, refusals, absent = [], [], None
    for readings in path.readings(ordered=check.compares_order):
        for applies, column in readings:
            try:
                failing, _ = _of_values(check, scope, {name: column})
            except DataError as error:
                refusals.append(error)
                continue
            branches.append(exp.If(this=applies, true=failing))
            if absent is None and not pa.types.is_nested(column.type):
                absent = replace(column, sql=sql.cast(exp.Null(), sql_type(column.type)))
            break
    if absent is None:
        raise refusals[0]
    is_null = elements.has_json_type(path.value.sql, "NULL")
    null_fails, null_is_judged = _of_values(check, scope, {name: absent})
    failing = exp.Case(ifs=[exp.If(this=is_null, true=null_fails), *branches], default=exp.true())
    return failing, null_is_judged if sql.is_true(null_is_judged) else sql.any_of(sql.negate(is_null), null_is_judged)


def _joined(paths: dict[str, Path]) -> Path:
    """Return one path through the lists of all parts of a key. It is broken where any is, or ends at no JSON scalar."""
    longest = max(paths, key=lambda name: len(paths[name].levels))
    levels = [replace(level, broken=()) for level in paths[longest].levels]
    for name, path in paths.items():
        if path.is_json:
            path = path.broken_where(elements.has_json_type(path.value.sql, "OBJECT", "ARRAY"))
        for at, level in enumerate(path.levels):
            if level.values != levels[at].values:
                raise DataError(f'"{name}" and "{longest}" go through different lists; take a key from one element')
            levels[at] = replace(level, broken=(*levels[at].broken, *level.broken))
    return replace(paths[longest], levels=tuple(levels))
