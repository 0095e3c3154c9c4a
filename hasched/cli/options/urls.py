"""The replicas' addresses, for the commands that must hear from a particular replica."""

import click


def given_urls() -> tuple[str, ...]:
    """Those of --url, after the command's name or before it, or else the client's default."""
    from hasched.client.addresses import replica_urls

    context = click.get_current_context()
    url = context.params["url"]
    return replica_urls(context.find_root().params.get("url") if url is None else url)
