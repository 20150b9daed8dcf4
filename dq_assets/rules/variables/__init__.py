"""Variables and environments: reads them from `dq.yaml`, and fills `${name}` in rule files."""
