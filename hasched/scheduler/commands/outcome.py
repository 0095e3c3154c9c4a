"""What the parts that carry out requests have in common."""

from http import HTTPStatus

from pydantic import BaseModel

from hasched.errors import Conflict

Outcome = tuple[HTTPStatus, BaseModel]


class VersionMismatch(Conflict):
    pass
