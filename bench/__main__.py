"""`python -m bench`: run the rows, and report."""

import sys
import time
import traceback
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from bench import machine, plot
from bench.figures import Findings, Outcome
from bench.lab import Lab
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
@click.option("--profile", is_flag=True, help="Profile the leader in the rows that measure CPU.")
def main(rows: tuple[str, ...], quick: bool, out: Path, profile: bool) -> None:
    """Measure hasched against its targets. All rows take half an hour of a quiet machine.

    docs/performance.md says what each row measures. The exit status is 1 if a row broke; a
    missed target is only reported.
    """
    out = out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        report = Report(machine.describe(Path(scratch)), [_QUICK] * quick + [_PROFILED] * profile)
    with closing(Lab(QUICK if quick else FULL, out, profile=profile)) as lab:
        for row in (row for row in ROWS if row in rows or not rows):
            click.echo(f"Measuring {row}...", err=True)
            report.outcomes.append(outcome := run_row(lab, row))
            report.save(out / "results.json")
            click.echo(f"{tabulate([outcome])}\nThat took {outcome.seconds:.0f} s.\n", err=True)
    click.echo(str(report))
    (out / "results.md").write_text(f"{report}\n")
    plot.draw(report, out / "results.png")
    click.echo(f"\nThe results and their plot are in {out}.")
    sys.exit(any(outcome.broken for outcome in report.outcomes))


def run_row(lab: Lab, row: str) -> Outcome:
    began = time.monotonic()
    try:
        findings = ROWS[row](lab)
    except Exception as error:
        traceback.print_exc()
        lab.close()  # The next row must not inherit a cluster in an unknown state.
        why = f"{type(error).__name__}: {error} (logs in {lab.directory})"
        return Outcome(row, time.monotonic() - began, Findings(), why)
    return Outcome(row, time.monotonic() - began, findings)


if __name__ == "__main__":
    main(prog_name="python -m bench")
