"""HTTP requests to the servers of a one-machine cluster."""

from typing import Any

import requests

from hasched.client.sessions import local_token
from hasched.web import direct_session

_TIMEOUT_SECONDS = 5


def ask(
    method: str,
    url: str,
    form: dict[str, str] | None = None,
    timeout: float = _TIMEOUT_SECONDS,
    document: object = None,
) -> requests.Response | None:
    """Returns the response, or None if the request fails. Follows no redirect and uses no proxy."""
    with direct_session() as session:
        session.headers.update(local_authorization(url))
        try:
            return session.request(method, url, data=form, json=document, timeout=timeout)
        except requests.RequestException:
            return None


def local_authorization(url: str) -> dict[str, str]:
    """The header for this user's own replica at `url`. Empty for any other server."""
    found = local_token(url)
    return {"Authorization": f"Bearer {found[1]}"} if found and found[1] else {}


def status_of(url: str) -> int | None:
    response = ask("GET", url)
    return None if response is None else response.status_code


def document_at(url: str, timeout: float = _TIMEOUT_SECONDS) -> dict[str, Any]:
    """The JSON at `url`. Empty unless the answer is 200."""
    response = ask("GET", url, timeout=timeout)
    return response.json() if response is not None and response.status_code == 200 else {}
