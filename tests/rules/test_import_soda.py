import json
import operator
from datetime import UTC, datetime, timedelta
from textwrap import dedent

import pyarrow as pa
import pytest
import yaml

import dq_assets
from dq_assets.rules.importers.reading import IMPORTERS, read_paths
from dq_assets.rules.importers.soda.thresholds import parse_threshold

NOW = datetime(2026, 5, 4, 12, tzinfo=UTC)
DATA = {
    "orders": pa.table(
        {
            "n": [1, 1, 1, 2, None, None, 10],
            "s": ["a", "a", "xa1", None, None, "NA", "NA"],
            "k": pa.array([1, None, None, 2, 2, 3, 4], pa.int32()),
            "unit price": [1, 2, 3, 4, 5, 6, 7],
            "seen": [NOW - timedelta(hours=3)] * 7,
        }
    ),
    "shops": pa.table({"n": [1, 2, 10, None], "k": [1, 2, 4, 9], "mail": ["a@b.org", "b@c.org", None, "nobody"]}),
}
# A check on orders, and whether it passes, warns or fails.
CASES = [
    ("row_count = 7", "pass"),
    ("row_count > 7", "fail"),
    ("row_count != 7", "fail"),
    ("row_count between -3 and 7", "pass"),
    ("row_count between 1 and 7)", "fail"),
    ("row_count not between (7 and 9]", "pass"),
    ("row_count = 2: {filter: k = 2}", "pass"),
    ("row_count: {warn: when >= 7, fail: when > 7}", "warn"),
    ("row_count: {warn: when not between 1 and 7, fail: when between 7 and 9}", "fail"),
    ("missing_count(n) = 0", "fail"),
    ("missing_count(n) < 1: {filter: k = 1}", "pass"),
    ('missing_count("unit price") = 0', "pass"),
    ("missing_count(s) = 4: {missing values: [NA]}", "pass"),
    ("missing_count(s) = 0: {missing values: [NA], filter: k > 2}", "fail"),
    ("missing_count(s) = 5: {missing regex: a}", "pass"),
    ("missing_percent(n) = 28.57", "pass"),
    ("missing_percent(n) < 50 %: {filter: k = 2}", "fail"),
    ("missing_percent(n) < 5%: {filter: k = 99}", "pass"),
    ("invalid_count(s) = 2: {valid regex: a}", "pass"),
    ("invalid_count(s) = 0: {valid regex: a, missing values: [NA]}", "pass"),
    ("invalid_count(s) = 0: {invalid regex: '1'}", "fail"),
    ("invalid_count(s) = 0: {valid values: [a, xa1, NA]}", "pass"),
    ("invalid_count(s) = 4: {invalid values: [a], valid min length: 3}", "pass"),
    ("invalid_count(s) = 0: {valid length: 2}", "fail"),
    ("invalid_count(s) = 5: {valid format: email}", "pass"),
    ("invalid_count(s) = 0: {valid format: positive integer}", "fail"),
    ("invalid_count(n) = 0: {valid min: 1, valid max: 10}", "pass"),
    ("invalid_percent(s) = 42.86: {valid values: [a]}", "pass"),
    ("valid_count(s) = 5", "pass"),
    ("duplicate_count(n) = 0", "fail"),
    ("duplicate_count(n) = 1", "pass"),
    ("duplicate_count(n) != 1", "fail"),
    ("duplicate_count(n, k) = 0", "pass"),
    ("duplicate_count(n) = 0: {filter: k = 1}", "pass"),
    ("duplicate_percent(n) = 14.29", "pass"),
    ("duplicate_percent(n) = 50: {filter: k is null}", "pass"),
    ("avg(n) = 3", "pass"),
    ("avg(n) = 1.25: {valid max: 5}", "pass"),
    ("sum(n) < 15", "fail"),
    ("variance(n) between 15.4 and 15.6", "pass"),
    ("stddev_pop(n) between 3.5 and 3.6", "pass"),
    ("max_length(s) = 3", "pass"),
    ("percentile(n, 0.9) = 10", "pass"),
    ("freshness(seen) < 3h1m", "pass"),
    ("freshness(seen): {warn: when > 2h30m, fail: when > 1d}", "warn"),
    ("values in (n) must exist in shops (n)", "pass"),
    ("values in k must exist in shops k", "fail"),
    ("values in (n, k) must exist in shops (n, k)", "fail"),
    ("values in (n) must not exist in shops (n)", "fail"),
    ("row_count same as shops", "fail"),
    ("failed rows: {fail condition: k > 4}", "pass"),
    ("failed rows: {fail condition: k > 2, warn: when > 1, fail: when > 2}", "warn"),
    ("failed rows: {fail query: select * from orders where k > 3;}", "fail"),
    ("failed rows: {fail query: select * from orders where k > 2, fail: when > 2}", "pass"),
    ("spread = 9: {spread expression: max(n) - min(n)}", "pass"),
    ("stores > 4: {stores query: select count(*) from shops}", "fail"),
    ("schema: {fail: {when wrong column index: {n: 0}, when wrong column type: {k: integer, s: varchar}}}", "pass"),
    ("schema: {fail: {when wrong column type: {n: varchar}}}", "fail"),
    ("schema: {warn: {when required column missing: [n, gone]}}", "warn"),
]


@pytest.fixture
def run_import(dq, tmp_path):
    def run(text, *options):
        (tmp_path / "checks.yml").write_text(dedent(text))
        code, out, error = dq("import", "checks.yml", "--format", "json", *options)
        assert code == 0, error
        return json.loads(out)

    return run


def outcomes(folder, data=DATA):
    """Return what Soda would call the outcome of each named check."""
    files = [yaml.safe_load(path.read_text()) for path in (folder / "rules").iterdir()]
    found = {rule["id"].split(".")[0]: "pass" for file in files for rule in file.get("checks", ()) if "id" in rule}
    for result in dq_assets.check(folder / "rules", data=data, now=NOW).to_dict()["results"]:
        assert result["status"] in ("pass", "fail"), result
        name = result["id"].split(".")[0]
        if result["status"] == "fail" and name in found and found[name] != "fail":
            found[name] = "warn" if result["severity"] == "warn" else "fail"
    return found


def with_identity(check, identity):
    item = yaml.safe_load(check)
    ((line, settings),) = item.items() if isinstance(item, dict) else [(item, {})]
    return {line: {**settings, "identity": identity}}


def test_imported_checks_have_sodas_outcomes(run_import, tmp_path):
    checks = [with_identity(check, f"c{at}") for at, (check, _) in enumerate(CASES)]
    assert run_import(yaml.dump({"checks for orders": checks}))["left_out"] == []
    found = outcomes(tmp_path)
    assert [(check, found[f"c{at}"]) for at, (check, _) in enumerate(CASES)] == CASES


def test_sections_that_checks_draw_on(run_import, tmp_path, dq):
    text = """
        variables: {least: 2, big: k >= 3}
        checks for orders [late]:
          - row_count = ${least}: {identity: filtered}
          - duplicate_count(n) = 0: {identity: unique_in_filter}
          - failed rows: {fail query: SELECT * FROM orders WHERE k = 1, identity: query_is_not_filtered}
        filter orders [late]:
          where: ${big} AND seen < TIMESTAMP '${NOW}' + interval '1d'
        configurations for shops:
          valid format for mail: email
        checks for "shops":
          - invalid_count(mail) = 1: {identity: configured}
          - group by:
              query: SELECT k % 2 AS odd, SUM(k) AS total FROM shops GROUP BY 1
              fields: [odd]
              checks:
                - total: {warn: when < 7, fail: when > 10, identity: grouped}
        for each dataset T:
          datasets: [orders, include shops, old_orders, exclude OLD%]
          checks:
            - row_count > 4:
                identity: rows_${T}
        checks:
          - failed rows: {fail query: SELECT * FROM shops WHERE k > 9, identity: no_dataset}
    """
    assert run_import(text, "--table", "sales.*")["left_out"] == []
    assert outcomes(tmp_path, {f"sales.{name}": rows for name, rows in DATA.items()}) == {
        **dict.fromkeys(("filtered", "unique_in_filter", "configured", "rows_orders", "no_dataset"), "pass"),
        **dict.fromkeys(("query_is_not_filtered", "rows_shops"), "fail"),
        "grouped": "warn",
    }
    assert dq("lint")[0] == 0


def test_counts_judge_the_whole_table_and_anomaly_checks_become_monitors(run_import, tmp_path):
    text = """
        checks for orders:
          - missing_count(n) < 5: {name: Few gaps}
          - anomaly detection for row_count
          - anomaly score for avg(n) < default
    """
    assert "monitors" in run_import(text)["advice"][0]
    count, volume, mean = yaml.safe_load((tmp_path / "rules/orders.yaml").read_text())["checks"]
    assert (count["scope"], count["reason"]) == ("table", "Few gaps")
    assert ("row_count_anomaly" in volume, mean["metric_anomaly"]) == (True, "AVG(n)")


def test_what_has_no_counterpart_is_listed_with_its_line(run_import):
    lines = {
        "checks for orders:": None,
        "  - row_count > 0: {attributes: {team: a}}": "no attributes",
        "  - change for row_count < 5": "earlier scans",
        "  - row_count > ${LEAST}": "scan time",
        "  - invalid_count(s) = 0": "which values are valid",
        "  - invalid_count(s) = 0: {valid regex: '(?!a)'}": "look-around",
        "  - invalid_count(s) = 0: {valid format: money}": "no exact counterpart",
        "  - missing_count(s) = 0: {missing valeus: [a]}": "could change its meaning",
        "  - missing_count(*) = 0": "not the name of a column",
        "  - row_count > 0: {warn: when > 1}": "either a threshold",
        "  - schema: {fail: {when forbidden column present: [ssn]}}": "no counterpart",
        "  - schema: {fail: {when wrong column type: {n: wibble}}}": "wibble",
        "  - failed rows: {fail query: DELETE FROM orders}": "read",
        "  - row_count same as shops in other_source": "another data source",
        "  - [row_count]": "one line",
        "checks for orders [daily]: [row_count > 0]": 'no "filter orders [daily]"',
        "profile columns: {columns: [orders.%]}": "no counterpart",
    }
    left_out = run_import("\n".join(lines))["left_out"]
    expected = [(line, why) for line, why in enumerate(lines.values(), 1) if why]
    assert [item["line"] for item in left_out] == [line for line, _ in expected]
    assert [item for item, (_, why) in zip(left_out, expected, strict=True) if why not in item["why"]] == []


def test_one_name_for_several_datasets_is_refused(dq, tmp_path):
    (tmp_path / "checks.yml").write_text("checks for a: [row_count > 0]\nchecks for b: [row_count > 1]")
    code, _, error = dq("import", "soda", "checks.yml", "--table", "sales.a")
    assert (code, "several datasets" in error, (tmp_path / "rules").exists()) == (2, True, False)


def test_thresholds_and_their_opposites_agree_with_plain_comparisons():
    signs = {
        "<": operator.lt,
        "<=": operator.le,
        ">": operator.gt,
        ">=": operator.ge,
        "=": operator.eq,
        "<>": operator.ne,
    }
    for value in range(-2, 5):
        expected = {f"{sign} 1": compare(value, 1) for sign, compare in signs.items()}
        for left, above in {"": value >= -1, "[": value >= -1, "(": value > -1}.items():
            for right, below in {"": value <= 3, "]": value <= 3, ")": value < 3}.items():
                expected[f"between {left}-1 and +3{right}"] = above and below
                expected[f"not between {left}-1 and 3%{right}"] = not (above and below)
        for text, passes in expected.items():
            threshold = parse_threshold(text)
            assert (threshold.allows(value), threshold.opposite().allows(value)) == (passes, not passes), text


def test_configurations_in_another_file_count(tmp_path):
    (tmp_path / "a.yml").write_text("checks for orders:\n  - missing_count(s) = 0\n")
    (tmp_path / "b.yml").write_text("configurations for ORDERS:\n  missing values for s: [NA]\n")
    (_, first), *_ = read_paths([tmp_path], IMPORTERS, None)
    assert "NA" in str(first.tables) and not first.left_out
    (tmp_path / "c.yml").write_text("configurations for orders:\n  missing values for s: [none]\n")
    (_, first), *_ = read_paths([tmp_path], IMPORTERS, None)
    assert not first.tables and "other files differ" in first.left_out[0].why


def test_a_wildcard_becomes_a_pattern(run_import, tmp_path):
    text = """
        for each dataset T:
          datasets: ["%s", exclude sh%]
          checks:
            - duplicate_count(n) > 1: {identity: repeats}
            - missing_percent(n) < 50%: {identity: filled}
        for each dataset U:
          datasets: ["%s"]
          checks: [row_count > 0]
        checks for orders: [row_count > 0]
        checks for shops: [row_count > 0]
    """
    (left_out,) = run_import(text, "--table", "sales.*")["left_out"]
    assert "other exclusions" in left_out["why"]
    report = dq_assets.check(tmp_path / "rules", {f"sales.{name}": rows for name, rows in DATA.items()})
    inherited = {one.id: one.status for one in report if one.kind != "row_count"}
    assert inherited == {"sales.orders.repeats": "fail", "sales.orders.filled": "pass"}
