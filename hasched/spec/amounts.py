"""The scalar resources of a task or an executor."""

from collections.abc import Mapping

from hasched.spec import values
from hasched.spec.field_errors import Mistake, refuse

MAX_RESOURCES = 100


def read_amounts(value: object, defaults: Mapping[str, float]) -> object:
    """Amounts by name, over `defaults`, in order of name and with no zeros."""
    if not isinstance(value, dict):
        return value
    values.short_mapping(value, MAX_RESOURCES)
    amounts = dict(defaults)
    mistakes = []
    # Each amount's rule depends on its name, which pydantic's own walk would not pass on.
    for name, amount in value.items():
        try:
            values.resource_name(name)
            if amount is not None:
                amounts[name] = values.amount(name, amount)
        except ValueError as error:
            mistakes.append(Mistake((str(name).encode(errors="replace").decode(),), str(error)))
    refuse(mistakes)
    amounts = {name: amount for name, amount in sorted(amounts.items()) if amount}
    return values.short_mapping(amounts, MAX_RESOURCES)  # again, as the defaults are stored too
