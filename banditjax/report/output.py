"""Puts a report's files in place, and touches no file that banditjax did not write."""

import uuid
from collections.abc import Mapping
from pathlib import Path

from banditjax.experiments.store.atomic import whole_file

FIGURES = "figures"
_SUFFIXES = ".html", ".pdf", ".png", ".tex"
_ENDS = 2**16


def marker(name: str) -> str:
    """It names its file, so that a user's renamed copy is the user's."""
    return f"banditjax writes {name} anew with each report"


def publish(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Writes `files`, and removes the figures of earlier reports."""
    figures = folder / FIGURES
    taken = [path for path in files if (path.exists() or path.is_symlink()) and not _ours(path)]
    if not figures.is_dir() and (figures.exists() or figures.is_symlink()):
        taken.append(figures)
    if taken:
        raise ValueError(
            f"no report was written: banditjax did not write {', '.join(map(str, taken))}, and "
            "will not replace it. Move it away, then run `banditjax report` on the folder"
        )
    figures.mkdir(exist_ok=True)
    for path, content in files.items():
        # Reports take no lock, so each has drafts of its own.
        with whole_file(path, path.with_name(f".{uuid.uuid4().hex}.tmp")) as stream:
            stream.write(content)
    for path in figures.iterdir():
        if path not in files and _ours(path):
            path.unlink(missing_ok=True)


def _ours(path: Path) -> bool:
    if path.suffix not in _SUFFIXES or path.is_symlink() or not path.is_file():
        return False
    # A PDF has its metadata at the end, and the others at the start.
    with path.open("rb") as stream:
        head = stream.read(_ENDS)
        stream.seek(max(0, path.stat().st_size - _ENDS))
        return marker(path.name).encode(errors="replace") in head + stream.read()
