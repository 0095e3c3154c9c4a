"""How far a task may burst beyond the resources that it asks for."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from hasched.spec import values
from hasched.spec.field_errors import FieldError
from hasched.spec.field_types import Parse, amount, any_case
from hasched.spec.sections.base import Section
from hasched.spec.units import SIZE

_Limit = float | Literal["unlimited"]


def _parse_limit(resource: str, value: object) -> _Limit:
    if isinstance(value, str) and value.strip().lower() == "unlimited":
        return "unlimited"
    try:
        return values.amount(resource, value)
    except ValueError as error:
        raise ValueError(f"{error} (or write 'unlimited')") from None


_Cpus = Parse(partial(_parse_limit, "cpus"), amount(0.001, any_case("unlimited")))
_Mem = Parse(partial(_parse_limit, "mem"), amount(0.001, SIZE, any_case("unlimited")))


class Limits(Section):
    """The most that a task may use. Placement and quotas count only its resources."""

    cpus: Annotated[_Limit, _Cpus] | None = None
    """Cores, or unlimited."""
    mem: Annotated[_Limit, _Mem] | None = None
    """MiB, as in 1GiB, or unlimited."""

    @property
    def amounts(self) -> dict[str, float]:
        """Those that are given, with infinity for unlimited, as Mesos has it."""
        given = ((name, limit) for name, limit in self if limit is not None)
        return {name: float("inf") if limit == "unlimited" else limit for name, limit in given}


LimitsIfAny = Annotated[Limits, AfterValidator(lambda limits: limits if limits.amounts else None)]


def limit_errors(limits: Limits, job: Mapping[str, Any]) -> Iterator[FieldError]:
    if job.get("executor"):
        why = "if an agent cannot enforce them, Mesos keeps the executor's resources for good"
        yield FieldError((), f"a job with an 'executor' has no limits: {why}")
    for name, limit in limits.amounts.items():
        if limit < (asked := job.get("resources", {}).get(name, 0)):
            yield FieldError((name,), f"a limit cannot be below the {asked:g} in 'resources'")
