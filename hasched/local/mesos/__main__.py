"""`python -m hasched.local.mesos`: run the stand-in in the foreground."""

import asyncio
import gc
import os
import signal
import ssl
from contextlib import suppress
from pathlib import Path

import click

from hasched.errors import HaschedError, InvalidInput
from hasched.local.directory import DirectoryLock
from hasched.local.mesos import (
    DEFAULT_ATTRIBUTES,
    DEFAULT_RESOURCES,
    assign_attributes,
    assign_resources,
)
from hasched.local.mesos.model import Timings
from hasched.local.mesos.server.stand_in import Settings, StandIn

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".hasched/mesos",
    help="Where sandboxes and checkpoints are kept.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The first master's; 0 picks one."
)
@click.option("--masters", type=click.IntRange(min=1), default=1)
@click.option("--agents", type=click.IntRange(min=0), default=3)
@click.option(
    "--resources",
    multiple=True,
    default=[DEFAULT_RESOURCES],
    help="Repeatable. Agents take them in turn, and ports are split.",
)
@click.option(
    "--attributes",
    multiple=True,
    default=DEFAULT_ATTRIBUTES,
    help="Repeatable. Agents take them in turn.",
)
@click.option("--zk", metavar="HOST:PORT", help="Name the leading master there, under /mesos.")
@click.option(
    "--pretend", is_flag=True, help="Start no process: `sleep N` takes N seconds, all else none."
)
@click.option(
    "--unreachable-after",
    type=click.IntRange(min=1),
    default=4,
    help="Seconds of silence after which an agent is unreachable.",
)
@click.option(
    "--credentials-file", type=_FILE, help="Masters demand one of these, given as Mesos's JSON."
)
@click.option("--agent-credentials-file", type=_FILE, help="Agents demand one for their files.")
@click.option("--tls-cert", type=_FILE, help="Masters and agents serve TLS with this certificate.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that is in the same file.")
def main(
    directory: Path,
    port: int,
    masters: int,
    agents: int,
    resources: tuple[str, ...],
    attributes: tuple[str, ...],
    zk: str | None,
    pretend: bool,
    unreachable_after: int,
    credentials_file: Path | None,
    agent_credentials_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> None:
    """Serve a stand-in for Mesos on loopback, until Ctrl-C or SIGTERM."""
    # A single master needs no election, so it leads as soon as it is back.
    timings = Timings(unreachable_after=unreachable_after, master_session=1 if masters > 1 else 0)
    try:
        if zk and not all(host.rpartition(":")[2].isdecimal() for host in zk.split(",")):
            raise InvalidInput(f"--zk must be like 127.0.0.1:2181, not {zk!r}.")
        settings = Settings(
            directory=directory.absolute(),
            port=port,
            masters=masters,
            agents=agents,
            resources=assign_resources(resources, agents, share_ports=not pretend),
            attributes=assign_attributes(attributes, agents),
            zookeeper=zk,
            pretend=pretend,
            credentials_file=credentials_file,
            agent_credentials_file=agent_credentials_file,
            tls=_serving_context(tls_cert, tls_key),
            timings=timings,
        )
        os.umask(0o066)  # other users may pass through its folders, to their tasks' sandboxes
        with DirectoryLock(directory, "stand-in"):
            asyncio.run(_serve(settings))
    except InvalidInput as error:
        raise click.UsageError(str(error)) from None
    except (HaschedError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _serving_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if cert is None:
        if key:
            raise InvalidInput("--tls-key needs --tls-cert.")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key)
    except ssl.SSLError:
        raise InvalidInput("--tls-cert and --tls-key must be a certificate and its key.") from None
    return context


async def _serve(settings: Settings) -> None:
    if settings.pretend:
        # A scan of 100,000 tasks would pass for a scheduler's delay, and they leave no cycles.
        gc.disable()
    serving = asyncio.create_task(StandIn(settings).run())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with suppress(asyncio.CancelledError):
        await serving


if __name__ == "__main__":
    main(prog_name="python -m hasched.local.mesos")
