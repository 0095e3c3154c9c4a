"""The routes for secrets. A value is encrypted here, and goes no further in the clear."""

import asyncio
import contextlib
import dataclasses
import uuid

from fastapi import APIRouter, Depends, Request, Response
from pydantic import Field

from hasched import documents
from hasched.api.problems import problem_response
from hasched.api.routes.answers import V1
from hasched.api.routes.replica import (
    MAX_PAGE,
    Arguments,
    FullName,
    Limit,
    arguments,
    caller_of,
    documented,
    leader_of,
    page,
    reading,
    refuse_unknown_query,
    replica_of,
    submit,
)
from hasched.errors import Conflict, InvalidInput, NotFound
from hasched.scheduler.model import requests
from hasched.server.secret_keys import shared_key
from hasched.server.secrets.keyring import Key, Undecryptable, read_keyring
from hasched.spec.names import namespace_of, short_name
from hasched.spec.secret import checked_name, value_to_store
from hasched.spec.values import MAX_TEXT_BYTES
from hasched.views.secrets import is_known, secret_names, secret_status

# A rekey is cut into commits of this size, so that no step is long.
REKEY_BYTES = 256 * 1024

router = APIRouter(prefix="/v1", tags=["secrets"], dependencies=[Depends(refuse_unknown_query)])


class SecretValue(Arguments):
    value: str = Field(
        repr=False,
        json_schema_extra={"minLength": 1, "pattern": r"^[^\x00]*$"},
        description=f"Taken as it is: 1 to {MAX_TEXT_BYTES:,} bytes of UTF-8, with no NUL.",
    )


@router.get("/secrets")
async def list_secrets(
    request: Request, limit: Limit = MAX_PAGE, cursor: str | None = None
) -> documents.SecretPage:
    """By namespace and name. No route gives a value."""
    async with reading(request) as view:
        names = filter(caller_of(request).lists, secret_names(view))
        keys, more = page(((namespace_of(n), short_name(n), n) for n in names), cursor, limit)
        return documents.SecretPage(secrets=[secret_status(view, k[-1]) for k in keys], next=more)


@router.get("/secrets/{name}")
async def get_secret(request: Request, name: FullName) -> documents.SecretStatus:
    async with reading(request) as view:
        if not is_known(view, checked_name(name)):
            raise NotFound(f"there is no secret named {name!r}")
        return secret_status(view, name)


@router.put(
    "/secrets/{name}",
    response_model=documents.ChangedSecret,
    response_description="The secret was stored already.",
    responses={201: {"model": documents.ChangedSecret, "description": "It is newly stored."}},
    openapi_extra=documented(SecretValue, required=True),
)
async def set_secret(request: Request, name: FullName) -> Response:
    """Stores the value, encrypted. Only tasks that start afterwards get it."""
    return await _submit_value(request, name, rotate=False)


@router.post(
    "/secrets/{name}/rotate",
    response_model=documents.ChangedSecret,
    openapi_extra=documented(SecretValue, required=True),
)
async def rotate_secret(request: Request, name: FullName) -> Response:
    """Gives a secret a new value, and restarts the services that run with it."""
    return await _submit_value(request, name, rotate=True)


@router.delete("/secrets/{name}", response_model=documents.ChangedSecret)
async def delete_secret(request: Request, name: FullName, force: bool = False) -> Response:
    """Refused while a job uses it, unless `force` is set. No task is stopped."""
    return await submit(request, requests.DeleteSecret(checked_name(name), force))


@router.post("/cluster/rekey-secrets", response_model=documents.RekeyResult)
async def rekey_secrets(request: Request) -> Response:
    """Encrypts all stored secrets with the newest key. If it is cut short, a repeat goes on."""
    arguments(request, Arguments)
    # Or it would report success with the old key, and that key would then be removed.
    if key_file := request.app.state.settings.secrets_key_file:
        on_disk = await asyncio.to_thread(read_keyring, key_file)
        if list(on_disk) != list(replica_of(request).application.keyring()):
            raise Conflict("the leader has yet to read its changed key file; try again in 2 s")
    key = shared_key(replica_of(request), only_newest=True)
    async with reading(request) as view:
        of_key = view.state.index.secrets.of_key
        names = [name for key_id in of_key if key_id != key.id for name in of_key[key_id]]
    while names:
        part = requests.Request(await _next_rekey(request, key, names), f"auto-{uuid.uuid4()}")
        status, body = await leader_of(request).controller.submit(part, V1)
        if status >= 400:
            return problem_response(status, body)
    # Only this one has the caller's key and name, so there is one answer and one event.
    return await submit(request, requests.RekeySecrets(key.id))


async def _next_rekey(request: Request, key: Key, names: list[str]) -> requests.RekeySecrets:
    """Takes some of the names off the list. It passes over what this replica cannot decrypt."""
    keyring, ciphertexts, size = replica_of(request).application.keyring(), [], 0
    async with reading(request) as view:
        while names and size < REKEY_BYTES:
            secret = view.state.encrypted(names.pop())
            if secret and (old_key := keyring.get(secret.key_id)):
                size += secret.ByteSize()
                with contextlib.suppress(Undecryptable):
                    value = old_key.decrypt(secret.name, secret.ciphertext)
                    ciphertext = key.encrypt(secret.name, value)
                    ciphertexts.append((secret.name, secret.ciphertext, ciphertext))
    return requests.RekeySecrets(key.id, tuple(ciphertexts))


async def _submit_value(request: Request, name: str, *, rotate: bool) -> Response:
    checked_name(name)
    try:
        given = arguments(request, SecretValue).value
    except InvalidInput:
        # The usual message would quote a value that was sent as a key.
        raise InvalidInput('the body must be JSON of the form {"value": "text"}') from None
    value = value_to_store(given.encode(errors="surrogatepass"))
    key = shared_key(replica_of(request))
    ciphertext = key.encrypt(name, value)
    # The fingerprint is stored, and a hash of the body would let a weak password be guessed.
    fingerprint = dataclasses.replace(request.scope["identified"], body=ciphertext).fingerprint
    command = requests.SetSecret(name, key.id, ciphertext, rotate)
    return await submit(request, command, fingerprint=fingerprint)
