"""This repository as a Dagster code location: the tables under rules/, and the demo's functions that load them.

A project of your own needs only `defs = dq_assets.build_definitions(Path(__file__).parent)`.
"""

from pathlib import Path

from dq_assets.demo.location import demo_definitions

defs = demo_definitions(Path(__file__).parent)
