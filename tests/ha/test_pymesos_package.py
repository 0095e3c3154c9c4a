"""deploy/pymesos, which makes `import pymesos` give our drivers."""

import importlib.util
import sys
from pathlib import Path

import pytest

import hasched.ha

NAMES = {
    "pymesos": "Scheduler MesosSchedulerDriver Executor MesosExecutorDriver encode_data",
    "pymesos.interface": "Scheduler SchedulerDriver Executor ExecutorDriver",
    "pymesos.scheduler": "MesosSchedulerDriver",
    "pymesos.executor": "MesosExecutorDriver",
    "pymesos.utils": "encode_data decode_data",
}


@pytest.fixture
def package(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "deploy/pymesos")
    yield importlib.import_module("pymesos")
    for name in NAMES:
        sys.modules.pop(name, None)


def test_each_name_is_ours(package):
    for module, names in NAMES.items():
        for name in names.split():
            assert getattr(importlib.import_module(module), name) is getattr(hasched.ha, name)


def test_a_name_that_we_lack_says_so(package):
    with pytest.raises(AttributeError, match="hasched's replacement for pymesos has no 'Operator"):
        _ = package.OperatorMaster


def test_hasched_alone_provides_no_pymesos():
    assert "pymesos" not in sys.modules
    assert importlib.util.find_spec("pymesos") is None
