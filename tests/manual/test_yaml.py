"""Each YAML example goes through the reader of its kind, which its keys tell."""

from dataclasses import replace
from textwrap import indent

import dagster as dg
import pytest
import yaml

import dq_assets
from dq_assets.project.workspace import Workspace
from dq_assets.rules.settings.project import Settings, load_settings
from dq_assets.rules.settings.teams import load_teams
from tests.manual.pages import examples


def as_rule_file(block, content):
    """An example may show only checks."""
    if isinstance(content, list) and "dataset" not in content[0]:
        return replace(block, text=f"table: example\nchecks:\n{indent(block.text, '  ')}")
    return replace(block, text=f"table: example\n{block.text}") if list(content) == ["checks"] else block


@pytest.mark.parametrize("block", examples("yaml"), ids=str)
def test_it_loads(block, tmp_path, dq):
    content = next(yaml.safe_load_all(block.text))
    keys = set(content) if isinstance(content, dict) else set()
    (tmp_path / "rules").mkdir()
    if keys & set(Settings.model_fields):
        block.save(tmp_path, "dq.yaml")
        assert load_settings(tmp_path).model_fields_set == keys
    elif "teams" in keys:
        block.save(tmp_path, "rules/teams.yaml")
        assert list(load_teams([tmp_path / "rules"], tmp_path).listed) == list(content["teams"])
    elif "ops" in keys:
        jobs = dq_assets.build_definitions(tmp_path).jobs
        job = next(job for job in jobs if isinstance(job, dg.JobDefinition) and job.has_node(*content["ops"]))
        assert dg.validate_run_config(job, content)
    elif "attributes" in keys:
        component = getattr(dq_assets, content["type"].removeprefix("dq_assets."))
        assert component(**content["attributes"]).model_fields_set == set(content["attributes"])
    else:
        for contract in (one for one in block.page.blocks if (one.file or "").startswith("contracts/")):
            contract.save(tmp_path)
        for variables in (one for one in block.page.blocks if one.file == "dq.yaml" and "vars:" in one.text):
            variables.save(tmp_path)
        as_rule_file(block, content).save(tmp_path, "rules/example.yaml")
        rulebook = Workspace(tmp_path).rulebook
        assert not rulebook.all_problems()
        assert rulebook.tables or rulebook.patterns
        if "examples:" in block.text:
            assert dq("test")[0] == 0
