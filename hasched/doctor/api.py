"""Checks a replica's API: who can call it, its certificate, and which safe defaults are off."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from hasched.doctor.findings import Subject
from hasched.documents import Check

ACCESS = Subject("api.access", "first-deployment")
CERTIFICATE = Subject("api.certificate", "rotate-credentials")
SWITCHES = Subject("settings.unsafe", "first-deployment")
FILES = Subject("host.files", "rotate-credentials")

RENEW_WITHIN = timedelta(days=14)


def check_switches(on: Mapping[str, bool]) -> Check:
    """`on` maps each flag that turns a safe default off to whether it is set."""
    if flags := [flag for flag, is_on in on.items() if is_on]:
        detail = f"safe defaults are turned off by {', '.join(flags)}"
        return SWITCHES.warning(detail, "Remove each one that is not needed.")
    return SWITCHES.ok("no safe default is turned off")


def check_access(*, tokens: int | None, has_tls: bool, is_exposed: bool) -> Check:
    """`tokens` is how many the replica accepts, or None if it asks for none."""
    if tokens is None:
        who = "whoever reaches its port" if is_exposed else "every user of its host"
        return ACCESS.warning(f"the API is open: {who} can run commands", "Set --tokens-file.")
    if not tokens:
        return ACCESS.failed("the tokens file is empty, so all are refused", "`hasched token add`.")
    if is_exposed and not has_tls:
        advice = "Set --tls-cert and --tls-key."
        return ACCESS.warning("tokens cross the network unencrypted", advice)
    return ACCESS.ok("it needs a token" + (", over TLS" if has_tls else ", on loopback"))


def check_certificate(expires_at: datetime | None) -> Check:
    if expires_at is None:
        return CERTIFICATE.skipped("there is no --tls-cert")
    left, when = expires_at - datetime.now(UTC), f"{expires_at:%Y-%m-%d %H:%M} UTC"
    advice = "Replace its files; that needs no restart."
    if left < timedelta(0):
        return CERTIFICATE.failed(f"the certificate expired on {when}", advice)
    if left < RENEW_WITHIN:
        return CERTIFICATE.warning(f"the certificate expires on {when}", advice)
    return CERTIFICATE.ok(f"valid until {expires_at:%Y-%m-%d}")
