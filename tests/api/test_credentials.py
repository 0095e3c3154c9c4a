"""The tokens file and its commands, the TLS files, and which routes need what. No cluster."""

import asyncio
import hashlib
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest
import trustme
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from hasched import InvalidInput
from hasched.api.access.certificate import load_certificate
from hasched.api.access.credentials import Credentials
from hasched.api.access.tokens import identify, parse_tokens, read_tokens
from hasched.api.access.tokens_editing import add_token
from hasched.api.settings import Settings
from hasched.cli import main
from tests.api.guarded import ADMIN, AUTHORITY, READER, TOKENS

REQUIRED = {"zk": "zk://127.0.0.1:2181/hasched", "master": "http://127.0.0.1:5050"}


def settings(**flags):
    return Settings.load(REQUIRED | flags, None)


def hashed(secret):
    return "sha256:" + hashlib.sha256(secret.encode()).hexdigest()


def token(file, *arguments):
    command = ["token", *arguments, "--tokens-file", str(file)]
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "tokens"


def test_a_file_may_have_comments_hashes_and_windows_line_ends(file):
    text = f"\ufeff# ours\r\n\r\nops\tadmin  {ADMIN} # on call\r\nviewer read {hashed(READER)}"
    tokens = parse_tokens(text.encode(), file)

    assert [identify(tokens, secret).name for secret in (ADMIN, READER)] == ["ops", "viewer"]
    assert identify(tokens, hashed(READER)) is None


@pytest.mark.parametrize("weak", ["", "hunter2"])
def test_a_weak_token_does_not_work_by_its_hash_either(file, weak):
    assert identify(parse_tokens(f"ops admin {hashed(weak)}".encode(), file), weak) is None


@pytest.mark.parametrize(
    ("line", "flaw"),
    [
        ("hunter2", "three words"),
        ("a admin hunter2 hunter2", "three words"),
        ("a hunter2 admin", "the scope must be"),
        ("a write " + "hunter2" * 5, "as in `write:shop`"),
        ("a read: " + "hunter2" * 5, "as in `write:shop`"),
        ("a admin:hunter2 " + "hunter2" * 5, "as in `write:shop`"),
        ("a write:shop, hunter2 " + "hunter2" * 5, "no spaces"),
        ("hunter2/ admin hunter2", "a name has"),
        ("a admin hunter2", "at least 32"),
        ("a admin " + "hunter2é" * 5, "at least 32"),
        ("a admin sha256:hunter2", "64 hex digits"),
        ("ops read " + "hunter2" * 5, "line 1 has the same name"),
        (f"a admin {hashed(READER)}", "line 2 has the same token"),
    ],
    ids=range(13),
)
def test_a_faulty_line_is_numbered_and_never_quoted(file, line, flaw):
    with pytest.raises(InvalidInput, match=f"--tokens-file: .*, line 3: .*{flaw}") as raised:
        parse_tokens((TOKENS + line).encode(), file)
    assert "hunter2" not in str(raised.value)


def test_a_new_file_is_private_and_holds_only_the_hash(file):
    secret = token(file, "add", "ci", "--scope", "admin").stdout.removesuffix("\n")

    assert identify(read_tokens(file), secret).rights.scope == "admin"
    assert secret not in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert json.loads(token(file, "list", "--json").stdout) == [{"name": "ci", "scope": "admin"}]


def test_editing_keeps_the_rest_of_the_file_its_mode_its_owner_and_a_link_to_it(file, tmp_path):
    file.write_text(f"# ours\n{TOKENS}".rstrip())
    file.chmod(0o640)
    owner = (1, 2) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(file, *owner)
    (link := tmp_path / "link").symlink_to(file)

    assert token(link, "add", "ci", "--scope", "read").exit_code == 0
    assert token(link, "remove", "ops").exit_code == 0

    assert file.read_text().startswith(f"# ours\nviewer read {READER}\nci read sha256:")
    assert token(file, "list").stdout == "NAME    SCOPE\nviewer  read\nci      read\n"
    status = file.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o640, *owner)
    assert sorted(tmp_path.iterdir()) == [link, file]


def test_a_token_is_given_namespaces(file):
    file.write_text(TOKENS)
    flags = ("--namespace", "shop", "--namespace", "blog")
    secret = token(file, "add", "ci", "--scope", "write", *flags).stdout.strip()

    rights = identify(read_tokens(file), secret).rights
    assert [rights.may_write(name) for name in ("shop", "blog", "default")] == [True, True, False]
    assert "\nci write:blog,shop sha256:" in file.read_text()
    assert token(file, "list").stdout.splitlines()[-2:] == [
        "viewer  read   (all)",
        "ci      write  blog, shop",
    ]
    assert json.loads(token(file, "list", "--json").stdout)[-1]["namespaces"] == ["blog", "shop"]


def test_a_refused_edit_changes_nothing(file):
    file.write_text(TOKENS)
    for flags, words in (
        (["write"], "needs a --namespace"),
        (["admin", "--namespace", "shop"], "use --scope write"),
        (["read", "--namespace", ""], "--namespace:"),
        (["read", "--namespace", "a b"], "not a valid name"),
    ):
        assert words in token(file, "add", "ci", "--scope", *flags).stderr
    assert "already" in token(file, "add", "ops", "--scope", "read").stderr
    assert "name has" in token(file, "add", "a b", "--scope", "read").stderr
    refusal = token(file, "remove", ADMIN).stderr
    assert "no token of that name" in refusal
    assert ADMIN not in refusal
    assert "--tokens-file: cannot change" in token(file / "x", "remove", "ops").stderr
    assert file.read_text() == TOKENS


def test_edits_at_the_same_time_lose_none(file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add_token(file, f"t{number}", "read"), range(12)))
    assert len(read_tokens(file)) == 12


def test_the_file_may_be_named_by_the_config(file, tmp_path):
    file.write_text(TOKENS)
    (config := tmp_path / "hasched.toml").write_text(f'tokens-file = "{file}"')
    assert "viewer" in CliRunner().invoke(main, ["token", "list", "--config", str(config)]).stdout


def test_emptying_the_file_revokes_but_losing_it_does_not(file):
    file.write_text(TOKENS)
    tokens, logger = Credentials(settings(tokens_file=file), Mock()).tokens, Mock()

    file.unlink()
    for _ in range(2):
        asyncio.run(tokens.refresh(logger))
    assert len(tokens.current) == 2
    assert logger.error.call_count == 1

    file.write_text("")
    asyncio.run(tokens.refresh(logger))
    assert (tokens.current, tokens.problem) == ((), None)


@pytest.fixture
def pem(tmp_path):
    own = AUTHORITY.issue_cert("127.0.0.1")
    own.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    own.private_key_pem.write_to_path(tmp_path / "key")
    AUTHORITY.private_key_pem.write_to_path(tmp_path / "other-key")
    locked = serialization.load_pem_private_key(own.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"passphrase"),
    )
    (tmp_path / "locked-key").write_bytes(locked)
    for name in ("cert", "key"):
        lines = (tmp_path / name).read_text().splitlines()
        (tmp_path / f"cut-{name}").write_text("\n".join(lines[:2] + lines[-1:]))
    return tmp_path


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("tokens_file", "missing", "cannot read"),
        ("tokens_file", "key", "line 1"),
        ("tls_cert", "missing", "cannot read"),
        ("tls_cert", "key", "no certificate"),
        ("tls_cert", "cut-cert", "no certificate"),
        ("tls_key", ".", "cannot read"),
        ("tls_key", "cert", "no private key"),
        ("tls_key", "cut-key", "damaged"),
        ("tls_key", "locked-key", "is encrypted"),
        ("tls_key", "other-key", "is not the key of"),
        ("tls_ca", "missing", "cannot read"),
        ("tls_ca", "key", "no certificate"),
    ],
)
def test_an_unusable_file_is_an_error_that_names_its_flag(pem, flag, name, cause):
    given = settings(**{"tls_cert": pem / "cert", "tls_key": pem / "key", flag: pem / name})
    with pytest.raises(InvalidInput, match=f"--{flag.replace('_', '-')}: .*{cause}"):
        Credentials(given, Mock())


@pytest.mark.parametrize("year", [2049, 2050])  # where certificates change their form of date
@pytest.mark.parametrize("kind", trustme.KeyType)
def test_a_chain_expires_with_its_first_certificate_to_do_so(tmp_path, year, kind):
    expiry = datetime(year, 3, 4, 5, 6, 7, tzinfo=UTC)
    issued = AUTHORITY.create_child_ca().issue_cert("127.0.0.1", not_after=expiry, key_type=kind)
    issued.private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both")
    assert load_certificate(both, both).expires_at == expiry


def test_settings_that_belong_together():
    exposed = {"listen": "192.0.2.1:8470"}
    with pytest.raises(InvalidInput, match=r"--tokens-file.*--allow-unauthenticated"):
        settings(**exposed)
    secure = settings(**exposed, tokens_file="t", tls_cert="c", tls_key="k")
    assert secure.own_url(8470) == "https://192.0.2.1:8470"
    with pytest.raises(InvalidInput, match="go together"):
        settings(tls_cert="c")
    with pytest.raises(InvalidInput, match=r"--advertise.*https://"):
        settings(tls_cert="c", tls_key="k", advertise="http://127.0.0.1:8470")


@pytest.mark.parametrize(("listen", "warnings"), [("127.0.0.1:8470", 0), ("192.0.2.1:8470", 1)])
def test_tokens_without_tls_get_a_warning_beyond_loopback(file, listen, warnings):
    file.write_text(TOKENS)
    Credentials(settings(listen=listen, tokens_file=file), logger := Mock())
    assert logger.warning.call_count == warnings
