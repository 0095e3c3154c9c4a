"""The scalar resources of a task or an executor."""

from collections.abc import Mapping

from hasched.spec import values
from hasched.spec.mistakes import Mistake, refuse


def read_amounts(value: object, defaults: Mapping[str, float]) -> object:
    """Amounts by name, over `defaults`, in order of name and with no zeros."""
    if not isinstance(value, dict):
        return value
    amounts = dict(defaults)
    mistakes = []
    # Each amount's rule depends on its name, which pydantic's own walk would not pass on.
    for name, amount in value.items():
        try:
            amounts[name] = values.amount(values.resource_name(name), amount)
        except ValueError as error:
            mistakes.append(Mistake((str(name).encode(errors="replace").decode(),), str(error)))
    refuse(mistakes)
    return {name: amount for name, amount in sorted(amounts.items()) if amount}
