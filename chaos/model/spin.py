"""Runs spin on one model, and reads what its verifier reports."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hasched.errors import HaschedError

MAX_DEPTH = 10_000
MAX_MEMORY_MB = 1_024


@dataclass(frozen=True)
class Search:
    states: int
    error: str | None  # a property's name, or else the verifier's own words
    complete: bool
    missed: list[str]  # the situations, named by `witness`, that it never came upon


def search(
    model: Path, defines: Sequence[str] = (), *, optimise: bool = False, max_depth: int = MAX_DEPTH
) -> Search:
    """Explores every state, or stops at the first error. Only a long search repays `optimise`."""
    if missing := [program for program in ("spin", "gcc") if not shutil.which(program)]:
        raise HaschedError(
            f"checking the models needs {' and '.join(missing)}; install with "
            "`sudo apt-get install spin gcc` or `brew install spin`"
        )
    with tempfile.TemporaryDirectory(prefix="hasched-model-") as folder:
        _run(folder, "spin", *(f"-D{name}" for name in defines), "-a", str(model.absolute()))
        flags = ("-O1" if optimise else "-O0", "-w", "-DSAFETY", f"-DMEMLIM={MAX_MEMORY_MB}")
        _run(folder, "gcc", *flags, "-o", "pan", "pan.c")
        # -E, because a process that has used up its bounds just stops, which is no deadlock.
        return _read(_run(folder, "./pan", "-E", f"-m{max_depth}", "-w22"))


def _read(report: str) -> Search:
    """The verifier exits with 0 after an error, and also after giving up."""
    errors = re.search(r"errors: (\d+)", report)
    states = re.search(r"(\S+) states, stored", report)
    if not errors or not states:
        raise HaschedError(f"cannot read the report of spin's verifier:\n{report}")
    error = None
    if int(errors[1]):
        named = re.search(r"assertion violated (\w+)_holds", report)
        other = re.search(r"pan:\d+: (.+)", report)
        error = named[1] if named else other[1] if other else "an unnamed error"
    gave_up = re.search("Search not completed|depth too small|MEMLIM|out of memory", report)
    return Search(
        states=int(float(states[1])),
        error=error,
        complete="Full statespace search" in report and not gave_up,
        missed=re.findall(r"""state \d+, "printf\('(.*)'\)""", report),
    )


def _run(folder: str, *command: str) -> str:
    done = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        raise HaschedError(f"{' '.join(command)} failed:\n{done.stdout}")
    return done.stdout
