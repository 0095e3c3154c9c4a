"""`hasched haproxy`: a load balancer in front of services."""

import signal
import tempfile
from pathlib import Path

import click

from hasched.cli.options.client import connect, timeout_option, url_option
from hasched.cli.output.escaping import as_lines

# The client shares this among the replicas, so a frozen one of three costs a second.
TIMEOUT_S = 3.0


@click.command()
@click.argument("file", type=click.Path(readable=False, path_type=Path))
@click.option("--check", is_flag=True, help="Only check FILE. This needs no cluster.")
@click.option(
    "--haproxy",
    "program",
    metavar="PROGRAM",
    default="haproxy",
    help="HAProxy 2.6 or later.  [default: haproxy]",
)
@url_option
@timeout_option(f"{TIMEOUT_S:g}s for each request")
def haproxy(file: Path, check: bool, program: str, url: str | None, timeout: float | None) -> None:
    """Run HAProxy, and keep its servers in step with services' ready tasks.

    FILE is an HAProxy configuration. In a backend, `hasched-service web@shop http` stands for the
    port `http` of that service's ready tasks. SIGHUP reads FILE again, and SIGTERM stops HAProxy
    once its requests have ended.

    \b
    Example:
      hasched haproxy examples/haproxy.cfg
    """
    from hasched.balancer.balancer import Balancer
    from hasched.balancer.config import Config
    from hasched.balancer.haproxy import HAProxy

    with tempfile.TemporaryDirectory(prefix="hasched-haproxy-") as folder:
        proxy = HAProxy(program, Path(folder))
        if check:
            proxy.check(Config.read(file))
            click.echo(as_lines(f"{file} is valid."))
            return
        with connect(timeout or TIMEOUT_S) as client:
            balancer = Balancer(client, proxy, file, _log)
            signal.signal(signal.SIGHUP, lambda *_: setattr(balancer, "wants_reload", True))
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: setattr(balancer, "wants_stop", True))
            balancer.run()


def _log(line: str) -> None:
    click.echo(as_lines(line), err=True)
