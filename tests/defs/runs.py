"""Real Dagster runs and sensor ticks, in this process."""

import dagster as dg

import dq_assets


def name(key):
    return ".".join(key.path)


class Run:
    def __init__(self, result):
        self.success = result.success
        self.materialized = [name(event.asset_key) for event in result.get_asset_materialization_events()]
        self.checks = {(name(one.asset_key), one.check_name): one for one in result.get_asset_check_evaluations()}
        self.failure = " ".join(e.event_specific_data.error.to_string() for e in result.get_step_failure_events())


class Location:
    def __init__(self, root, **options):
        self.defs = dq_assets.build_definitions(root, **options)
        self.instance = dg.DagsterInstance.ephemeral()
        self._cursors = {}

    def run(self, *tables, partition=None, assets=True, checks=True):
        keys = [dg.AssetKey(table.split(".")) for table in tables]
        selection = dg.AssetSelection.assets(*keys) if assets else dg.AssetSelection.checks_for_assets(*keys)
        job = dg.define_asset_job("chosen", selection if checks else selection.without_checks())
        resolved = dg.Definitions.merge(self.defs, dg.Definitions(jobs=[job])).resolve_job_def("chosen")
        quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        tags = {"dagster/partition": partition} if partition else {}
        return Run(resolved.execute_in_process(quiet, self.instance, raise_on_error=False, tags=tags))

    def tick(self, sensor):
        context = dg.build_sensor_context(self.instance, self._cursors.get(sensor), definitions=self.defs)
        found = self.defs.resolve_sensor_def(sensor).evaluate_tick(context)
        self._cursors[sensor] = found.cursor
        return found

    def settle(self):
        """Ticks and runs as the daemon would, until nothing is due. Returns what was launched."""
        launched = []
        while requests := self.tick("dq_build_dependants").run_requests:
            for request in requests:
                tables = [name(key) for key in request.asset_selection]
                self.run(*tables, partition=request.partition_key)
                launched += [(table, request.partition_key) for table in tables]
        return launched
