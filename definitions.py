"""This repository as a Dagster code location: the demo's tables, under rules/."""

from pathlib import Path

import dq_assets

defs = dq_assets.build_definitions(Path(__file__).parent)
