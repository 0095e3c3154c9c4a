"""`python -m bench`: runs the rows, and reports their figures."""

import sys
import time
import traceback
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench import machine, plot
from bench.figures import Measurements, RowResult
from bench.harness import Harness
from bench.report import Report, tabulate
from bench.rows import ROWS
from bench.scale import FULL, QUICK

_QUICK = "NOT THE REAL FIGURES: --quick scales everything down."
_PROFILED = "NOT THE REAL FIGURES: --profile slows the leader."


@click.command(epilog="\n  ".join(["\b\nRows:", *ROWS]))
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--quick", is_flag=True, help="Scale everything down, to try the benchmark itself.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="build/bench",
    show_default=True,
    help="Where results.json, results.md, results.png and the logs go.",
)
@click.option("--profile", is_flag=True, help="Profile the job scheduler in the CPU rows.")
def main(rows: tuple[str, ...], quick: bool, out: Path, profile: bool) -> None:
    """Measure hasched beside pymesos and a textbook scheduler.

    All rows take 40 minutes of a quiet machine. docs/performance.md says what each one
    measures. The exit status is 1 if a row failed, as when a task ran twice.
    """
    out = out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        report = Report(machine.describe(Path(scratch)), [_QUICK] * quick + [_PROFILED] * profile)
    with closing(Harness(QUICK if quick else FULL, out, profile=profile)) as harness:
        for row in (row for row in ROWS if row in rows or not rows):
            click.echo(f"Measuring {row}...", err=True)
            report.results.append(result := run_row(harness, row))
            report.save(out / "results.json")
            click.echo(f"{tabulate([result])}\nThat took {result.seconds:.0f} s.\n", err=True)
    click.echo(str(report))
    (out / "results.md").write_text(f"{report}\n")
    plot.draw(report, out / "results.png")
    click.echo(f"\nThe results and their plot are in {out}.")
    sys.exit(any(result.error for result in report.results))


def run_row(harness: Harness, row: str) -> RowResult:
    began = time.monotonic()
    try:
        measurements = ROWS[row](harness)
    except Exception as error:
        traceback.print_exc()
        harness.close()  # The next row must not inherit a cluster in an unknown state.
        why = f"{type(error).__name__}: {error} (logs in {harness.directory})"
        return RowResult(row, time.monotonic() - began, Measurements(), why)
    return RowResult(row, time.monotonic() - began, measurements)


if __name__ == "__main__":
    main(prog_name="python -m bench")
