"""Every library that the package imports has a lower bound, which `make test-lowest` tries."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {
    canonicalize_name(r.name): r.specifier for r in map(Requirement, PROJECT["dependencies"])
}


def imported_packages():
    for path in (ROOT / "hasched").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_library_has_a_lower_bound():
    # pydantic pins the exact version of its core.
    libraries = set(imported_packages()) - {*sys.stdlib_module_names, "hasched", "pydantic_core"}
    providers = packages_distributions()
    bounded = {name for name, bounds in DECLARED.items() if re.search("[>=]=", str(bounds))}
    assert "kazoo" in libraries
    assert not [n for n in libraries if bounded.isdisjoint(map(canonicalize_name, providers[n]))]


def test_no_urllib3_is_allowed_that_cannot_shut_a_response_down():
    """requests allows one, and the leader ends its stream from Mesos with that method."""
    assert "urllib3" in DECLARED
    assert "2.2.3" not in DECLARED["urllib3"]
