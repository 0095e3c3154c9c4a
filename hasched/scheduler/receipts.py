"""Stores each request's answer under its Idempotency-Key, so that a repeat takes no effect.

A key is never deleted before its time is up. Memory stays bounded because large specs and messages
are left out of stored answers, and because new keys are refused while too many are stored.
"""

import base64
import json
from datetime import datetime
from http import HTTPStatus
from typing import Any

from hasched.proto.records_pb2 import Receipt
from hasched.scheduler.context import Context
from hasched.scheduler.model import requests
from hasched.scheduler.model.receipt_table import is_automatic
from hasched.scheduler.model.requests import Answer, Request
from hasched.scheduler.model.state import key_of
from hasched.spec.units import format_duration
from hasched.views.times import moment

MAX_WHOLE_ANSWER_BYTES = 2_048


class Receipts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._state = context.state

    def refusal(self, key: str) -> str | None:
        """Why a new key cannot be stored now, if it cannot."""
        automatic = is_automatic(key)
        self._trim(automatic)
        if self._state.receipts.size_bytes[automatic] < self._context.limits.max_receipt_bytes:
            return None
        kept = format_duration(self._retention_s(automatic))
        advice = "try again soon" if automatic else "try again later, or without a key of your own"
        return f"each Idempotency-Key is kept for {kept}, and there is no room for more; {advice}"

    def store(self, request: Request, answer: Answer) -> None:
        body = answer.body
        if len(body) > MAX_WHOLE_ANSWER_BYTES:
            document = json.loads(body)
            empty: dict[str, Any] = {"spec": {}, "text": None, "data_base64": ""}
            body = _encode(document | {key: empty[key] for key in empty if document.get(key)})
        receipt = Receipt(
            fingerprint=request.fingerprint,
            status=answer.status,
            body=body,
            stored_at=self._context.now,
        )
        self._state.receipts.put(request.key, receipt)
        self._trim(is_automatic(request.key))

    def replay(self, request: Request, receipt: Receipt) -> Answer:
        """Puts back what `store` left out. A spec stays empty if its version is no longer kept."""
        command, document = request.command, json.loads(receipt.body)
        if isinstance(command, requests.Send) and receipt.status < HTTPStatus.BAD_REQUEST:
            document["data_base64"] = base64.b64encode(command.data).decode()
            text = command.data.decode(errors="ignore")
            document["text"] = text if text.encode() == command.data else None
        elif document.get("spec") != {}:
            return Answer(receipt.status, receipt.body)
        elif isinstance(command, requests.Apply):
            document["spec"] = command.spec.normal_form()
        else:
            job = self._state.jobs.get(document["name"])
            version = self._state.versions.get(key_of(document["name"], document["version"]))
            created_at = datetime.fromisoformat(document["created_at"])
            if job and version and moment(job.created_at) == created_at:
                document["spec"] = json.loads(version.spec_json)
        return Answer(receipt.status, _encode(document))

    def _trim(self, automatic: bool) -> None:
        """The latest keys stay even when their time is up, as long as there is room."""
        state, limits = self._state, self._context.limits
        keys = state.receipts.sizes[automatic]
        until = self._context.now - self._retention_s(automatic)
        for _ in range(limits.evictions_per_step):
            has_room = state.receipts.size_bytes[automatic] <= limits.receipt_bytes
            if has_room and len(keys) <= limits.receipts:
                return
            if state.receipts[oldest := next(iter(keys))].stored_at > until:
                return
            state.receipts.delete(oldest)

    def _retention_s(self, automatic: bool) -> float:
        limits = self._context.limits
        return limits.auto_key_retention_s if automatic else limits.key_retention_s


def _encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()
