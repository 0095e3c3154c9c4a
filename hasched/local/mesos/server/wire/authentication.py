"""HTTP basic authentication, as a master does it with all its --authenticate_http flags on."""

import base64
import json
from pathlib import Path

from hasched.errors import InvalidInput
from hasched.local.mesos.server.wire.http import Request, Response

_REALMS = {
    "/api/v1/scheduler": "mesos-master-scheduler",
    "/frameworks": "mesos-master-readonly",
    "/slaves": "mesos-master-readonly",
}


class Authenticator:
    def __init__(self, credentials_file: Path) -> None:
        self._file = credentials_file
        self.read()

    def read(self) -> None:
        """Reads the credentials file. Mesos does so only when a master starts."""
        try:
            entries = json.loads(self._file.read_bytes())["credentials"]
            pairs = [(entry["principal"], entry["secret"]) for entry in entries]
        except (ValueError, KeyError, TypeError):
            form = '{"credentials": [{"principal": ..., "secret": ...}]}'
            raise InvalidInput(f"{self._file} must hold {form}.") from None
        # Mesos keeps a principal's last secret, and cuts what it is sent at every colon.
        self._principals: dict[str, str] = {
            f"Basic {base64.b64encode(f'{principal}:{secret}'.encode()).decode()}": principal
            for principal, secret in dict(pairs).items()
            if ":" not in f"{principal}{secret}"
        }

    def authenticate(self, request: Request, route: str) -> str | Response:
        """Returns the request's principal, or the 401 response that refuses it."""
        if principal := self._principals.get(request.headers.get("authorization", "")):
            return principal
        realm = _REALMS.get(route, "mesos-master-readwrite")
        return Response(401, headers={"WWW-Authenticate": f'Basic realm="{realm}"'})
