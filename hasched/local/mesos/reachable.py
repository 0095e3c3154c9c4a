"""Keeps an agent's directory where its tasks can reach it, whichever user they run as."""

import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hasched.errors import HaschedError

_PREFIX = "hasched-agent-"
# Others may pass through, to a sandbox whose path they know, but not list or write.
PASSAGE_MODE = 0o711


@contextmanager
def reachable_by_tasks(directory: Path) -> Iterator[Path]:
    """Yields the directory's path for this run. It differs only under root, which switches users.

    Other users cannot reach a sandbox below a private folder such as /root. In that case
    the directory moves to /var/tmp, leaving a link, and returns at the end or after a later run.
    """
    if directory.is_symlink() and not directory.exists():
        raise HaschedError(f"{directory} leads to {directory.readlink()}, which is gone.")
    directory.mkdir(parents=True, exist_ok=True)
    place = directory.resolve()
    if os.geteuid() == 0 and not all(each.stat().st_mode & stat.S_IXOTH for each in place.parents):
        home = _make_home(place / "home-in-var-tmp")
        _move(place, home / place.name)
        place.symlink_to(home / place.name)
        place = place.resolve()
    place.chmod(PASSAGE_MODE)
    try:
        yield place
    finally:
        if place.parent.name.startswith(_PREFIX) and directory.is_symlink():
            _move(place, returned := directory.with_name(f"{directory.name}.returned"))
            directory.unlink()
            returned.rename(directory)
            place.parent.rmdir()


def _make_home(note: Path) -> Path:
    """The same folder as last time if its name is free, since Mesos stores absolute paths."""
    try:
        home = Path(note.read_text())
        home.mkdir(0o700)
    except (FileNotFoundError, FileExistsError):
        home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir="/var/tmp"))
        note.write_text(str(home))
    home.chmod(PASSAGE_MODE)
    return home


def _move(source: Path, target: Path) -> None:
    # Between file systems, shutil would lose the owners.
    moved = subprocess.run(["mv", source, target], capture_output=True, text=True)
    if moved.returncode:
        raise HaschedError(f"Cannot move {source} to {target}: {moved.stderr.strip()}")
