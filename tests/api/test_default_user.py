"""Who a replica has tasks run as."""

import getpass
import os

import pytest

from hasched.api.settings import Settings
from hasched.errors import InvalidInput

ADDRESSES = {"zk": "zk://127.0.0.1:2181/hasched", "master": "http://127.0.0.1:5050"}


@pytest.mark.parametrize(
    ("uid", "flags", "user"),
    [
        (0, {}, "nobody"),
        (0, {"allow_root": True}, "root"),
        (0, {"default_user": "shop"}, "shop"),
        (1000, {}, "hasched"),
        (1000, {"allow_root": True}, "hasched"),
    ],
)
def test_tasks_run_as_root_only_where_that_is_allowed(monkeypatch, uid, flags, user):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(getpass, "getuser", lambda: "hasched" if uid else "root")
    assert Settings.load(ADDRESSES | flags, None).user == user


@pytest.mark.parametrize("user", ["root", "0"])
def test_root_as_the_default_user_needs_the_switch(user):
    with pytest.raises(InvalidInput, match="only with --allow-root"):
        Settings.load(ADDRESSES | {"default_user": user}, None)
