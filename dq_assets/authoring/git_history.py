"""Loads a project's rules as they were in a git commit, and leaves the checkout as it is."""

import io
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from dq_assets.authoring.effective_rules import RuleChange, changed_rules
from dq_assets.model.errors import DqError, RuleError
from dq_assets.project.workspace import RULES_FOLDER, Workspace
from dq_assets.rules.files.loader import RulebookLoader
from dq_assets.rules.files.yaml_reader import Map, read_yaml
from dq_assets.rules.rulebook import Rulebook
from dq_assets.rules.settings.project import load_settings, settings_path

# Rule files, contracts, and the code of rules in Python.
_SUFFIXES = (".yaml", ".yml", ".json", ".py")
_LINK_MODE = b"120000"


def changes_since(workspace: Workspace, ref: str, table: str | None = None) -> list[RuleChange]:
    """Return the rules that differ between the commit and the files as they are now, for one table or all.

    Raises RuleError if the files have a mistake now, and DqError if git cannot give the commit.
    """
    workspace.rulebook.require_sound()
    top = Path(os.fsdecode(_git(workspace.root, ref, "rev-parse", "--show-toplevel").strip())).resolve()
    with TemporaryDirectory(prefix="dq-rules-") as folder:
        copy = Path(folder).resolve()
        _export(top, ref, copy)
        try:
            before = _rulebook_in(copy, top, workspace)
        except RuleError as error:
            raise DqError(f"the rules at {ref} cannot be loaded; name another commit. There, {error}") from None
        changes = list(changed_rules(before, workspace.rulebook))
    if table is None:
        return changes
    key = (before.find(table) or workspace.rulebook.known(table)).folded_name
    return [one for one in changes if one.table.folded_name == key]


def _git(folder: Path, ref: str, *arguments: str, given: bytes = b"") -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, input=given, capture_output=True, check=True).stdout
    except OSError:
        raise DqError("--changed-since needs git; install it") from None
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise DqError(f'--changed-since "{ref}": git says "{said}"; name a commit that this checkout has') from None


def _export(top: Path, ref: str, copy: Path) -> None:
    """Write the commit's files. Unlike `git archive`, this leaves none out for an attribute."""
    entries = []
    for line in filter(None, _git(top, ref, "ls-tree", "-rz", "--end-of-options", ref).split(b"\0")):
        facts, _, name = line.partition(b"\t")
        (mode, kind, blob), path = facts.split(), Path(os.fsdecode(name))
        if kind == b"blob" and ".." not in path.parts and (mode == _LINK_MODE or path.suffix.lower() in _SUFFIXES):
            entries.append((mode == _LINK_MODE, blob, copy / path))
    entries.sort()  # links last, so that no file is written through one
    blobs = io.BytesIO(_git(top, ref, "cat-file", "--batch", given=b"".join(blob + b"\n" for _, blob, _ in entries)))
    for is_link, _, path in entries:
        content = blobs.read(int(blobs.readline().split()[2]) + 1)[:-1]
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_link:
            path.symlink_to(_in_copy(top / path.parent.relative_to(copy) / os.fsdecode(content), copy, top))
        else:
            path.write_bytes(content)


def _in_copy(path: Path, copy: Path, top: Path) -> Path:
    """Return the path in the copy. One outside the repository stays as it is."""
    path = Path(os.path.normpath(path))
    return copy / path.relative_to(top) if path.is_relative_to(top) else path


def _rulebook_in(copy: Path, top: Path, workspace: Workspace) -> Rulebook:
    root = _in_copy(workspace.root, copy, top)
    settings = load_settings(root, workspace.environment if _has_environment(root, workspace.environment) else "")
    folders = (Path(settings.expanded(one, "rules")).expanduser() for one in settings.rules or [RULES_FOLDER])
    roots = [_in_copy(workspace.root / folder, copy, top) for folder in folders]
    return RulebookLoader([one for one in roots if one.is_dir()], root, settings).load((), workspace.discovered)


def _has_environment(root: Path, name: str) -> bool:
    """Whether the commit knew the environment, which the change itself may add."""
    path = settings_path(root)
    documents = read_yaml(path, path.name) if path else []
    return any(isinstance(one, Map) and name in (one.get("environments") or ()) for one in documents)
