"""Running a command as someone who has neither privileges nor this checkout."""

import os
import pwd
import sys

IS_ROOT = os.geteuid() == 0
# Root's own Python may be in a folder that is closed to others.
PYTHON = "/usr/bin/python3" if IS_ROOT else sys.executable


def unprivileged():
    """Options for `subprocess`."""
    if not IS_ROOT:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def make_home(path, user):
    path.mkdir(parents=True)
    os.chown(path, user.get("user", -1), user.get("group", -1))
    return path


def environment(home, **more):
    """Keeps what pip needs to reach its index."""
    dropped = ("HASCHED_", "PYTHON", "VIRTUAL_ENV", "XDG_", "USER", "LOGNAME")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | ({"HOME": str(home), "PATH": os.defpath} if IS_ROOT else {}) | more
