"""TLS to the agent, set up by the same variables as in Mesos's own executors."""

import socket
import ssl
import warnings
from collections.abc import Mapping
from urllib.parse import urlsplit

from hasched.errors import InvalidInput
from hasched.ha.mesos.ciphers import add_mesos_ciphers
from hasched.web import TlsAdapter

# Two settings, each under its old and its new name. In Mesos, REQUIRE implies VERIFY.
_VERIFYING = ("VERIFY_CERT", "VERIFY_SERVER_CERT", "REQUIRE_CERT", "REQUIRE_CLIENT_CERT")


class AgentTls(TlsAdapter):
    """A TLS adapter for a single session, since urllib3 changes its context at each connection."""

    def __init__(self, variables: Mapping[str, str], endpoint: str) -> None:
        context = _context(variables)
        name = urlsplit(f"//{endpoint}").hostname or ""
        if context.check_hostname:
            name = _name_to_verify(variables, name)
        else:
            # Mesos does not verify by default, and the warning would be in every task's stderr.
            warnings.filterwarnings("ignore", f"Unverified HTTPS request .* host '{name}'")
        super().__init__(context, server_hostname=name)


def tls_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns Mesos's TLS variables without their prefix, or none if TLS is off."""
    found = {
        name.removeprefix(prefix): value
        for prefix in ("SSL_", "LIBPROCESS_SSL_")
        for name, value in environment.items()
        if name.startswith(prefix)
    }
    return found if _any_on(found, "ENABLED") else {}


def _any_on(variables: Mapping[str, str], *names: str) -> bool:
    return any(variables.get(name) in ("1", "true") for name in names)


def _context(variables: Mapping[str, str]) -> ssl.SSLContext:
    context = add_mesos_ciphers(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    ca_file, ca_dir = variables.get("CA_FILE"), variables.get("CA_DIR")
    try:
        reading = "LIBPROCESS_SSL_CA_FILE"
        if not _any_on(variables, *_VERIFYING):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif ca_file or ca_dir:
            context.load_verify_locations(ca_file or None, ca_dir or None)
        else:
            context.load_default_certs()
        reading = "LIBPROCESS_SSL_CERT_FILE and LIBPROCESS_SSL_KEY_FILE"
        # SSL_CERT_FILE by itself is OpenSSL's variable, and names authorities.
        if variables.get("CERT_FILE") and variables.get("KEY_FILE"):
            context.load_cert_chain(variables["CERT_FILE"], variables["KEY_FILE"])
    except OSError as error:
        raise InvalidInput(f"Cannot use {reading}: {error.strerror}.") from None
    return context


def _name_to_verify(variables: Mapping[str, str], address: str) -> str:
    """By default, Mesos checks the certificate against the host name of the agent's address."""
    by_address = variables.get("HOSTNAME_VALIDATION_SCHEME") == "openssl"
    if by_address or _any_on(variables, "VERIFY_IPADD"):
        return address
    return socket.getnameinfo((address, 0), 0)[0]
