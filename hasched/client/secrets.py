"""The client's methods for secrets. None returns a value."""

from hasched import documents
from hasched.client.connection import Connection, path_of
from hasched.client.transport import Request, idempotency_header
from hasched.errors import InvalidInput
from hasched.spec.secret import checked_name


class SecretCalls(Connection):
    def secrets(self) -> list[documents.SecretStatus]:
        """Those that are stored, in the leader's folder, or missing though a job names them."""
        pages = self._pages(path_of("secrets"), documents.SecretPage, **self._selection(None))
        return [secret for page in pages for secret in page.secrets]

    def secret(self, name: str) -> documents.SecretStatus:
        return self._get(self._secret_path(name), documents.SecretStatus)

    def set_secret(
        self, name: str, value: str, *, idempotency_key: str | None = None
    ) -> documents.ChangedSecret:
        """Stores the value, encrypted. Only tasks that start afterwards get it."""
        return self._send_value("PUT", self._secret_path(name), value, idempotency_key)

    def rotate_secret(
        self, name: str, value: str, *, idempotency_key: str | None = None
    ) -> documents.ChangedSecret:
        """Gives a secret a new value, and restarts the services that run with it."""
        return self._send_value("POST", self._secret_path(name, "rotate"), value, idempotency_key)

    def delete_secret(
        self, name: str, *, force: bool = False, idempotency_key: str | None = None
    ) -> documents.ChangedSecret:
        """Refused while a job uses the secret, unless `force` is set."""
        query, headers = {"force": "true" if force else None}, idempotency_header(idempotency_key)
        request = Request("DELETE", self._secret_path(name), query, headers=headers)
        return self._transport.send(request, documents.ChangedSecret, self._timeout)

    def rekey_secrets(self, *, idempotency_key: str | None = None) -> documents.RekeyResult:
        """Encrypts every namespace's stored secrets with the replicas' newest key."""
        path = path_of("cluster", "rekey-secrets")
        return self._post(path, documents.RekeyResult, idempotency_key)

    def _secret_path(self, name: str, *steps: str) -> str:
        return path_of("secrets", self.full_name(checked_name(str(name))), *steps)

    def _send_value(
        self, method: str, path: str, value: object, key: str | None
    ) -> documents.ChangedSecret:
        if not isinstance(value, str):
            raise InvalidInput(f"a secret's value is a str, not a {type(value).__name__}")
        request = Request(method, path, body={"value": value}, headers=idempotency_header(key))
        return self._transport.send(request, documents.ChangedSecret, self._timeout)
