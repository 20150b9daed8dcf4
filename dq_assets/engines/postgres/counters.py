"""Reads from PostgreSQL's catalog, in one query, what it has counted of each table's changes."""

from dq_assets.engines.warehouse.adapter import Counters, Run, TableCounters

# Any commit on the server changes this. A replica's snapshot leaves out the transactions that are still running.
COMMITS = (
    "concat_ws(' ', txid_current_snapshot(), pg_last_wal_replay_lsn(), extract(epoch FROM pg_postmaster_start_time()))"
)
# A session reports its counts when it ends, or within a minute of going idle. Only pg_read_all_stats shows its state.
_MAY_LAG = """EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL
    AND NOT (application_name = 'dq-assets' AND usename = session_user)
    AND (state = 'idle' AND state_change < now() - interval '61 seconds') IS NOT TRUE)"""
# Before release 15, counts could be lost on their way, or wait for the session's next statement.
_COUNTS = """NOT pg_is_in_recovery() AND current_setting('track_counts')::bool
    AND current_setting('server_version_num')::int >= 150000"""
# Objects with a lower id are the server's own.
_FIRST_ID = 16384
# A table's members are itself, its partitions and, for a view, all that it reads. Sessions are looked at before counts.
_COUNTERS = rf"""
    WITH RECURSIVE views AS (
        SELECT r.ev_class AS id, r.ev_action::text AS tree FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class
        WHERE v.relkind = 'v' AND r.ev_type = '1' AND v.oid >= {_FIRST_ID}
    ), edges AS (
        SELECT inhparent AS parent, inhrelid AS child FROM pg_inherits
        UNION SELECT id, found[1]::oid FROM views, regexp_matches(tree, ':relid (\d+)', 'g') found
    ), members AS (
        SELECT oid AS root, oid AS id FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND oid >= {_FIRST_ID}
        UNION SELECT root, child FROM members JOIN edges ON parent = id
    ), unstable AS (
        SELECT id FROM views WHERE tree LIKE '%SQLVALUEFUNCTION%'
        UNION SELECT id FROM views, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid) (\d+)', 'g') found, pg_proc p
        WHERE p.oid = found[1]::oid AND p.provolatile <> 'i'
    ), totals AS (
        SELECT root, sum(pg_stat_get_tuples_inserted(id))::int8 AS inserted,
            string_agg(concat_ws(' ', id, m.xmin, m.relfilenode, row_security_active(id),
                pg_stat_get_tuples_updated(id), pg_stat_get_tuples_deleted(id),
                (SELECT sum(a.xmin::text::int8) FROM pg_attribute a WHERE a.attrelid = id AND a.attnum > 0),
                (SELECT sum(r.xmin::text::int8) FROM pg_rewrite r WHERE r.ev_class = id)
            ), ',' ORDER BY id) AS rewritten,
            bool_or(m.relkind IN ('f', 'S') OR id < {_FIRST_ID} OR id IN (SELECT id FROM unstable)) AS is_outside
        FROM members JOIN pg_class m ON m.oid = id WHERE {_MAY_LAG} IS NOT NULL GROUP BY root
    )
    SELECT {COMMITS} AS commits, {_MAY_LAG} AS may_lag, n.nspname || '.' || c.relname AS name, inserted,
        c.relkind = 'v' AS is_view, {_COUNTS} AND NOT is_outside AS is_counted, NOT is_outside AS needs_commit,
        md5(concat_ws(' ', rewritten, obj_description(c.oid, 'pg_class'),
            has_table_privilege(c.oid, 'SELECT'), has_schema_privilege(n.oid, 'USAGE'),
            (SELECT sum(xmin::text::int8) FROM pg_enum),
            (SELECT extract(epoch FROM stats_reset) FROM pg_stat_database WHERE datname = current_database())
        )) AS rewritten
    FROM totals JOIN pg_class c ON c.oid = root JOIN pg_namespace n ON n.oid = c.relnamespace"""


def read_counters(run: Run) -> Counters:
    rows = run(_COUNTERS).to_pylist()
    tables = {row["name"]: TableCounters.model_validate(row) for row in rows}
    return Counters(rows[0]["commits"], tables, rows[0]["may_lag"]) if rows else Counters("", {})
