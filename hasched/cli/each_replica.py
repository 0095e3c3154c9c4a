"""Finds an address for each replica, for the commands that must hear from a particular one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from collections.abc import Sequence


def given_urls() -> tuple[str, ...]:
    """Those of --url, after the command's name or before it, or else the client's default."""
    from hasched.client.addresses import replica_urls

    context = click.get_current_context()
    url = context.params["url"]
    return replica_urls(context.find_root().params.get("url") if url is None else url)


def why_not_to_dial(advertised: str, given: Sequence[str]) -> str | None:
    """The user's token goes with each request, to an address that the user did not choose."""
    from hasched.client.addresses import is_loopback

    if is_loopback(advertised) and not any(map(is_loopback, given)):
        return f"{advertised} is its own host's loopback"
    if advertised.startswith("http:") and all(url.startswith("https:") for url in given):
        return f"{advertised} has no TLS"
    return None
