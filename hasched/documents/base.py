"""The base class of every document."""

from pydantic import BaseModel, ConfigDict


class Document(BaseModel):
    # A command reads one or two kinds of document, and should not wait for the rest to be built.
    model_config = ConfigDict(defer_build=True)
