"""The base classes of the documents."""

from pydantic import BaseModel, ConfigDict, Field

from hasched.spec.names import DEFAULT_NAMESPACE, full_name


class Document(BaseModel):
    # A command reads one or two kinds of document, and should not wait for the rest to be built.
    model_config = ConfigDict(defer_build=True)


class OfJob(Document):
    """A document about something that belongs to one job."""

    job: str = Field(description="The job's name within its namespace.")
    namespace: str = DEFAULT_NAMESPACE

    @property
    def full_job(self) -> str:
        """`job@namespace`, or just `job` in the default namespace."""
        return full_name(self.namespace, self.job)
