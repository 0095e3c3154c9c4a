"""`python -m chaos model`."""

import click

from chaos.model.variants import VARIANTS


@click.command()
def model() -> None:
    """Check the protocol's models exhaustively with spin.

    The protocol as implemented must keep every property and reach every situation that its
    model names as a witness. Each wrong variant must break the property stated for it.
    """
    width = max(len(str(variant)) for variant in VARIANTS)
    mismatches = 0
    for variant in VARIANTS:
        found = variant.search()
        mismatch = variant.mismatch(found)
        mismatches += mismatch is not None
        click.echo(
            f"{'FAIL' if mismatch else 'ok':4}  {variant!s:{width}}  {found.states:>9,} states  "
            f"{mismatch or variant.expectation}"
        )
    if mismatches:
        raise click.ClickException(f"{mismatches} of {len(VARIANTS)} variants went wrong")
