"""The errors that users of hasched see. Each message names the cause."""


class HaschedError(Exception):
    """The base of all of hasched's errors."""


class InvalidInput(HaschedError):
    """A flag, address or request is wrong in itself. Nothing was changed."""


class InvalidJob(InvalidInput):
    """One or more jobs are wrong. `problems` has a line for each mistake."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class Denied(HaschedError):
    """The token is missing or unknown, or does not allow the request."""


class NotFound(HaschedError):
    """There is no such job, run, task or replica."""


class Conflict(HaschedError):
    """The request is well formed, but does not fit the present state. Nothing was changed."""


class Unavailable(HaschedError):
    """No leader answered in time. A write may or may not have taken effect."""


class EventsLost(HaschedError):
    """The events after the given one are no longer kept, or it is not one of this cluster's."""
