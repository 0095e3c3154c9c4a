"""The user that a task runs as. As with Mesos's --switch_user, only root can change it."""

import os
import pwd
from pathlib import Path
from typing import NamedTuple

SANDBOX_MODE = 0o750


class User(NamedTuple):
    uid: int
    gid: int
    groups: list[int]

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def find_user(name: str) -> User | None:
    """Looks a user up, or raises ValueError. Returns None if this process cannot switch users."""
    if os.geteuid() != 0:
        return None
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        raise ValueError(f"No such user '{name}'") from None
    return User(entry.pw_uid, entry.pw_gid, os.getgrouplist(name, entry.pw_gid))


def can_run_as(name: str) -> bool:
    try:
        find_user(name)
    except ValueError:
        return False
    return True


def give_to(folder: Path, user: User | None) -> None:
    """Gives the folder, but not what is in it, to the user, and closes it to others."""
    if user:
        os.chown(folder, user.uid, user.gid)
    folder.chmod(SANDBOX_MODE if user else 0o700)
