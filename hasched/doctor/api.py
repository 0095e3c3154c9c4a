"""A replica's own API: who can call it, and how long its certificate lasts."""

from datetime import UTC, datetime, timedelta

from hasched.doctor.findings import Subject
from hasched.documents import Check

ACCESS = Subject("api.access", "first-deployment")
CERTIFICATE = Subject("api.certificate", "rotate-credentials")
FILES = Subject("host.files", "rotate-credentials")

RENEW_WITHIN = timedelta(days=14)


def check_access(*, tokens: int | None, has_tls: bool, is_exposed: bool) -> Check:
    """`tokens` is how many the tokens file holds, or None without one."""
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
