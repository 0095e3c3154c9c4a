"""Checks that a replica has the keys of the stored secrets."""

from collections.abc import Mapping

from hasched.doctor.findings import Subject, listed
from hasched.documents import Check

KEYS = Subject("replicas.secret_keys", "rotate-credentials")


def check_keys(stored: int, missing: Mapping[str, int]) -> Check:
    """`missing` has the keys that the replica lacks, and how many secrets each encrypts."""
    if missing:
        return KEYS.failed(
            f"{sum(missing.values()):,} of the {stored:,} stored secrets need a key that "
            f"--secrets-key-file lacks: {listed(missing)}",
            "Give it the key, or their jobs wait whenever it leads. If the key is lost, "
            "set those secrets again.",
        )
    return KEYS.ok("every stored secret's key is there" if stored else "no secret is stored")
