import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets

import dq_assets


@dbt_assets(manifest="target/manifest.json")
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


@dg.asset(deps=["orders"])
def finance_export() -> None:
    pass


defs = dg.Definitions(
    assets=[models, finance_export],
    resources={"dbt": DbtCliResource(project_dir=".")},
    executor=dg.in_process_executor,
)
defs = dq_assets.build_definitions(".", existing=defs)
