"""The flags that commands share, and the client that those flags describe."""

import functools
import gc
import math
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import hasched
from hasched.cli.options.namespace import chosen_namespace, go_to_job, same_name_elsewhere
from hasched.spec.names import DEFAULT_NAMESPACE
from hasched.spec.units import format_duration, parse_duration

if TYPE_CHECKING:
    from hasched.spec.files import JobFile

Callback = Callable[..., None]

# Long enough for a lone replica to restart, short enough for someone who has started none.
NO_CLUSTER_SECONDS = 1.0

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Deadline:
    """When --timeout runs out. All the waits of one command share it."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._at = time.monotonic() + (math.inf if seconds is None else seconds)

    def remaining(self) -> float | None:
        return None if self._seconds is None else max(0.0, self._at - time.monotonic())

    def has_passed(self) -> bool:
        return time.monotonic() >= self._at

    def missed(self, situation: str) -> hasched.HaschedError:
        """The error to raise on a timeout. `situation` says what the command was waiting for."""
        waited = format_duration(self._seconds or 0)
        return hasched.HaschedError(f"timed out after {waited}: {situation}")


def url_flag(context: click.Context) -> str | None:
    """The value of --url, which may come after the command's name or before it."""
    url: str | None = context.params.get("url")
    return context.find_root().params.get("url") if url is None else url


def given_urls() -> tuple[str, ...]:
    """Each replica's URL, from --url or else the client's default."""
    from hasched.client.addresses import replica_urls

    return replica_urls(url_flag(click.get_current_context()))


def connect(timeout: float | None) -> "hasched.Client":
    """A client of the replicas that --url names, in the namespace that --namespace names."""
    limit = {"connect_timeout": NO_CLUSTER_SECONDS} if timeout is None else {"timeout": timeout}
    return client_for(click.get_current_context(), None, **limit)


def client_for(context: click.Context, url: str | None, **limits: Any) -> "hasched.Client":
    client = load_client()(url or url_flag(context), namespace=DEFAULT_NAMESPACE, **limits)
    # Not an argument, since None would stand for HASCHED_NAMESPACE, which has been read already.
    client.namespace = chosen_namespace(context)
    return client


@functools.cache
def load_client() -> "type[hasched.Client]":
    """Imports the client with the garbage collector off, which makes start-up faster."""
    gc.disable()
    try:
        return hasched.Client
    finally:
        gc.freeze()
        gc.enable()


url_option = click.option(
    "--url",
    metavar="URL[,URL...]",
    help="The replicas.  [env: HASCHED_URL; default: http://127.0.0.1:8470]",
)


def timeout_option(default: str = "30s") -> Callable[[Callback], Callback]:
    return click.option(
        "--timeout",
        metavar="DURATION",
        callback=_read_timeout,
        help=f"Give up after this long, as in 90s or 5m.  [default: {default}]",
    )


def with_client(callback: Callback, *, waits: bool = False) -> Callback:
    """Adds --url and --timeout, and passes the command a Client as its first argument.

    A parameter named `job` arrives as a full name, with the client in that job's namespace.
    """

    @url_option
    @timeout_option("wait for ever" if waits else "30s")
    @functools.wraps(callback)
    def connected(timeout: float | None, **parameters: Any) -> None:
        if waits:
            parameters["deadline"] = Deadline(timeout)
        del parameters["url"]
        with connect(timeout) as client:
            typed = parameters.get("job") or parameters.get("job_or_task")
            if parameters.get("job") is not None:
                parameters["job"] = go_to_job(client, parameters["job"])
            try:
                callback(client, **parameters)
            except hasched.NotFound as error:
                if "there is no " in str(error):  # and not, say, only its output is missing
                    error.args = (f"{error}{same_name_elsewhere(client, typed)}",)
                raise

    return connected


def with_client_and_deadline(callback: Callback) -> Callback:
    """As `with_client`, for a command that waits: it also gets `deadline`."""
    return with_client(callback, waits=True)


def job_files(callback: Callback) -> Callback:
    """Adds the FILE... argument, in which `-` is standard input."""
    return click.argument(
        "files",
        metavar="FILE...",
        nargs=-1,
        required=True,
        type=click.Path(readable=False, allow_dash=True),
        callback=_open_dash,
    )(callback)


def _open_dash(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> "list[JobFile]":
    return [sys.stdin.buffer if path == "-" else path for path in paths]


def _read_timeout(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    try:
        seconds = None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if seconds == 0:
        raise click.BadParameter("it must be more than 0; leave it out for the default")
    return seconds
