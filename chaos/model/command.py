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
    surprises = 0
    for variant in VARIANTS:
        found = variant.search()
        surprise = variant.surprise(found)
        surprises += surprise is not None
        click.echo(
            f"{'FAIL' if surprise else 'ok':4}  {variant!s:{width}}  {found.states:>9,} states  "
            f"{surprise or variant.expectation}"
        )
    if surprises:
        raise click.ClickException(f"{surprises} of {len(VARIANTS)} variants went wrong")
