"""The `dq` command."""
