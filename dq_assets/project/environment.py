"""Keeps a store to one environment. Under another's thresholds and tables, its findings would end unrepaired."""

from dq_assets.model.errors import StoreError
from dq_assets.rules.settings.project import Settings
from dq_assets.store.store import Records, Store

# No source can have this name, since it is no part of a table's.
_OWNER, _KEY = "(project)/", "environment"


def require_own_store(store: Store, settings: Settings, *, claim: bool = False) -> None:
    """Raise StoreError if the store is another environment's. With `claim`, a store that is nobody's becomes ours."""
    if not settings.environments:
        return
    with store.read() as records:
        is_free = _is_free(records, settings.variables.environment)
    if is_free and claim:
        with store.write() as records:
            if _is_free(records, settings.variables.environment):
                records.source_values.put(_OWNER, _KEY, settings.variables.environment)


def take_store(store: Store, settings: Settings) -> None:
    """Give the store to this environment, whichever had it."""
    with store.write() as records:
        records.source_values.put(_OWNER, _KEY, settings.variables.environment)


def _is_free(records: Records, environment: str) -> bool:
    """Return whether no environment has the store yet, or raise StoreError if another has."""
    claimed = records.source_values.get(_OWNER, [_KEY]).get(_KEY)
    # Findings from before the project had environments were made under none.
    owner = "" if claimed is None and records.findings.tables() else claimed
    if owner is not None and owner != environment:
        fix = f"add --env {owner} or set DQ_ENV={owner}" if owner else "leave out --env and DQ_ENV"
        raise StoreError(
            f"the store is used with {_shown(owner)}, and this process has {_shown(environment)}, so the gate is shut; "
            f"{fix}, give each environment its own store in dq.yaml, "
            "or move the store to this one with dq init --take-store"
        )
    return claimed is None


def _shown(environment: str) -> str:
    return f'the environment "{environment}"' if environment else "no environment"
