"""Creates a new project's files, from the templates in starter/, and its store."""

from importlib.resources import files
from pathlib import Path

from dq_assets.model.errors import DqError
from dq_assets.project.workspace import Workspace

STARTER_FILES = ("dq.yaml", "definitions.py", "workspace.yaml", "dagster.yaml", ".gitignore", "rules/teams.yaml")


def create_project(folder: Path, *, take_store: bool = False) -> tuple[Workspace, list[str]]:
    """Create the files and the store that are missing. Returns the project and the names of the new files."""
    try:
        (folder / "rules").mkdir(parents=True, exist_ok=True)
        created = [name for name in STARTER_FILES if _create(folder / name)]
    except OSError as error:
        raise DqError(f"{error.filename} cannot be created: {error.strerror}; name a folder you can write") from None
    workspace = Workspace(folder, refreshed=True)
    workspace.open_store(create=True, take=take_store)
    return workspace, created


def _create(path: Path) -> bool:
    # A new dq.yaml would hide a dq.yml.
    if path.is_symlink() or path.exists() or (path.suffix == ".yaml" and path.with_suffix(".yml").exists()):
        return False
    with path.open("xb") as file:
        file.write((files("dq_assets.project") / "starter" / f"{path.name.lstrip('.')}.txt").read_bytes())
    return True
