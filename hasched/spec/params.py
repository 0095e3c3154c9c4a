"""The parameters of a job that runs on request: their names, their limits, and where they may go.

A parameter's value comes from whoever triggers a run, so it is data. It reaches a task as a
variable or as an argument, and never as the program or as a shell's script.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from hasched.spec import field_types as types
from hasched.spec import values
from hasched.spec.field_errors import FieldError
from hasched.spec.launch_size import REFERENCE
from hasched.spec.units import quote

MAX_PARAMS = 100
MAX_PARAMS_BYTES = 16 * 1024  # the names and values of one run
MAX_EXPANDED_BYTES = 2 * MAX_PARAMS_BYTES  # what $(NAME) may copy of them into one command

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# The scheduler's and Mesos's, and those whose value a shell or the loader would take for code.
_RESERVED = r"(HASCHED_|MESOS_|LD_|BASH).*|PATH|IFS|PS4|SHELLOPTS|GCONV_PATH"
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "su", "runuser")
_SCRIPT_OPTION = re.compile(r"-[A-Za-z]*c[A-Za-z]*|--command(=.*)?", re.DOTALL)


def param_name(value: object) -> str:
    name = values.text(value)
    if len(name) > values.MAX_NAME_LENGTH or not re.fullmatch(_NAME, name):
        raise ValueError(
            f"{quote(name)} is not a valid name: use up to {values.MAX_NAME_LENGTH} letters, "
            "digits and '_', and do not start with a digit"
        )
    if re.fullmatch(_RESERVED, name):
        raise ValueError(
            f"{name} is the scheduler's variable, or decides what code runs; choose another name"
        )
    return name


_NAME_SCHEMA = types.name_like(_NAME) | {"not": {"pattern": f"^({_RESERVED})$"}}
_Name = Annotated[str, types.Parse(param_name, _NAME_SCHEMA)]
Params = Annotated[dict[_Name, types.Text | None], types.MaxKeys(MAX_PARAMS)]


def size_problem(params: Mapping[str, str | None]) -> str | None:
    size = sum(len(name) + len((value or "").encode()) for name, value in params.items())
    if size <= MAX_PARAMS_BYTES:
        return None
    return (
        f"the parameters have {size:,} bytes, and the limit is {MAX_PARAMS_BYTES:,}; "
        "put long text in a file, and pass its address"
    )


def code_positions(words: Sequence[str], *, has_program: bool) -> set[int]:
    """Which words of a list are run as code: the program, a shell's script, and what ssh sends.

    Without `has_program` the words go to an image's entrypoint, which may be a shell.
    """
    found = {0} if has_program else set()
    in_shell = not has_program and bool(words and _SCRIPT_OPTION.fullmatch(words[0]))
    wants_script = is_option_value = False
    for position, word in enumerate(words):
        if in_shell and _SCRIPT_OPTION.fullmatch(word):
            wants_script = True
        if wants_script:
            found.add(position)
            wants_script = is_option_value or word.startswith(("-", "+"))
            is_option_value = word.startswith(("-", "+")) and word.endswith(("o", "O"))
        if (program := posixpath.basename(word)) == "ssh":
            return found | set(range(position, len(words)))
        in_shell |= program in _SHELLS
    return found


def check_params(
    params: Mapping[str, str | None], job: Mapping[str, Any]
) -> Iterator[str | FieldError]:
    """The rule of the key `params`."""
    if job.get("schedule"):
        yield "a job with parameters runs only when triggered; remove 'schedule', or use 'env'"
    if job.get("after"):
        yield "a job gets the parameters of the run that it comes after; declare them in that job"
    if problem := size_problem(params):
        yield problem
    ports = map(values.port_variable, job.get("ports", ()))
    for key, names in (("env", job.get("env")), ("secrets", job.get("secrets")), ("ports", ports)):
        for name in sorted(params.keys() & (names or ())):
            yield FieldError((name,), f"{key!r} sets this variable too; keep one")


def written_into_code(
    params: Mapping[str, str | None], words: object, *, has_program: bool
) -> Iterator[str]:
    """The errors of one command."""
    if isinstance(words, tuple):
        code = " ".join(words[at] for at in code_positions(words, has_program=has_program))
        for name in sorted(params.keys() & REFERENCE.findall(code)):
            yield (
                f"the parameter $({name}) would be run as a program or as shell text; "
                f'have a shell read the variable, as in "${name}"'
            )
