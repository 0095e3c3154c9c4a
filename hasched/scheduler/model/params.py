"""The parameters of runs: which a trigger may give, and which a task gets.

The job at the head of a chain declares them, and the runs that follow inherit their values.
No message here quotes a value, since a token that may only read must not see one.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping

from hasched.errors import InvalidInput
from hasched.proto.records_pb2 import Param, Run
from hasched.scheduler.model.lookup import descendants_of, pipeline_heads
from hasched.scheduler.model.state import Records
from hasched.spec.job import Job as Spec
from hasched.spec.launch_size import count_references
from hasched.spec.params import MAX_EXPANDED_BYTES, size_problem
from hasched.spec.units import quote
from hasched.spec.values import port_variable


class ParamValue(str):
    """A variable's value that came with a trigger. It must never be written into code."""


def as_dict(params: Iterable[Param]) -> dict[str, str]:
    return {param.name: param.value for param in params}


def as_records(values: Mapping[str, str]) -> list[Param]:
    return [Param(name=name, value=value) for name, value in sorted(values.items())]


def digest(params: Iterable[Param]) -> int:
    """0 if there are none."""
    if not (values := as_dict(params)):
        return 0
    return int.from_bytes(hashlib.blake2b(json.dumps(values).encode(), digest_size=8).digest())


def agree(values: Mapping[str, str], params: Iterable[Param]) -> bool:
    """Whether no name has one value here and another there."""
    return all(values.get(param.name, param.value) == param.value for param in params)


def declared(state: Records, spec: Spec) -> dict[str, str | None]:
    """With their defaults. A job with `after` has those of the jobs that its chain begins at."""
    heads = filter(None, pipeline_heads(state, spec) if spec.after else [spec])
    return {name: value for head in heads for name, value in (head.params or {}).items()}


def resolve(state: Records, spec: Spec, given: Mapping[str, str]) -> list[Param]:
    """What a trigger gives, with the defaults. Raises InvalidInput."""
    known, job = declared(state, spec), spec.full_name
    if unknown := sorted(given.keys() - known.keys()):
        others = f"it has {', '.join(known)}" if known else "its file declares none in `params`"
        raise InvalidInput(f"job {job!r} has no parameter {quote(unknown[0])}; {others}")
    values = {name: value for name, value in (known | dict(given)).items() if value is not None}
    if lacking := [name for name in known if name not in values]:
        options = " ".join(f"--param {name}=VALUE" for name in lacking)
        raise InvalidInput(f"job {job!r} needs a value for {', '.join(lacking)}; give {options}")
    if problem := size_problem(values):
        raise InvalidInput(problem)
    for each in (spec, *descendants_of(state, job).values()) if values else ():
        if count_references(each.arguments, values).env_bytes > MAX_EXPANDED_BYTES:
            raise InvalidInput(
                f"the $(NAME)s of {each.full_name!r} would add over {MAX_EXPANDED_BYTES:,} bytes "
                "of parameters to its command; let the program read the variables"
            )
    return as_records(values)


def missing(spec: Spec, params: Iterable[Param]) -> list[str]:
    """The parameters that this version requires, and that a run of an earlier one lacks."""
    values = as_dict(params)
    return [n for n, default in (spec.params or {}).items() if default is None and n not in values]


def for_tasks(spec: Spec, run: Run) -> dict[str, str]:
    """An inherited parameter never takes the place of a variable that the job sets itself."""
    values = as_dict(run.params)
    if spec.after and values:
        own = {*spec.env, *spec.secrets, *map(port_variable, spec.ports)}
        return {name: ParamValue(value) for name, value in values.items() if name not in own}
    defaults = (spec.params or {}).items()
    return {name: ParamValue(values.get(name, default or "")) for name, default in defaults}
