"""The definition of a namespace: its quota, and what its jobs may use."""

from typing import Annotated, Any

from pydantic import ValidationError

from hasched.spec import field_types as types
from hasched.spec import rules, values
from hasched.spec.field_errors import InvalidJobFields, explain, without_duplicates
from hasched.spec.field_types import MaxItems, Parse
from hasched.spec.rules import checked_by
from hasched.spec.sections.base import Section

MAX_USERS = 100
MAX_ROLES = 100

_Weight = Annotated[float, Parse(values.weight, types.amount(0.001))]


class Namespace(Section):
    """A team's share of the cluster. A resource that `guarantee` or `limit` omits is unbounded."""

    name: types.NamespaceName
    """Lower-case letters, digits and '-'."""
    guarantee: types.Quota = {}  # noqa: RUF012  # pydantic copies it
    """What it can always get back from borrowers. Work that is not preemptible must fit in it."""
    limit: Annotated[types.Quota, checked_by(rules.limit)] = {}  # noqa: RUF012
    """The most that all of its work may use, borrowed room included."""
    weight: _Weight = 1.0
    """Its share of the idle capacity, in proportion to the weights of the others that want it."""
    users: Annotated[
        tuple[types.UserName, ...],
        MaxItems(MAX_USERS, uniqueItems=True),
        checked_by(rules.each_once),
    ] = ()
    """The Unix users that its jobs may name. The first is their default."""
    roles: Annotated[
        tuple[types.RoleName, ...],
        MaxItems(MAX_ROLES, uniqueItems=True),
        checked_by(rules.each_once),
    ] = ()
    """The Mesos roles that its jobs may name. The first is their default."""
    host_access: types.Flag = False
    """Whether its jobs may reach the agent itself: privileged mode, mounts, host paths in fetch."""

    def normal_form(self) -> dict[str, Any]:
        """Every key, ready for JSON."""
        return {key: self._normalized(key, value) for key, value in self}


def parse_namespace(data: object) -> Namespace:
    """The namespace that decoded JSON describes. Raises InvalidJob with every error."""
    try:
        return Namespace.model_validate(data)
    except ValidationError as error:
        raise InvalidJobFields(without_duplicates(explain(error, Namespace))) from None
