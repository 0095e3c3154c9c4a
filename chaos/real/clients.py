"""Sends the clients' steps over HTTP, each under one key until it is answered, and records that."""

import hashlib
import random
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import requests

from chaos.history import Answered, Asked, History, Step
from chaos.workload import Client
from hasched.local.loopback import local_authorization
from hasched.web import direct_session

# A frozen replica accepts connections and answers nothing, so a client soon tries another.
_TRY_S = 3.0
_RETRY_AFTER_S = 0.05
_NO_VERDICT = (429, 503)
# A store keeps 16 MiB of answers, and promises nothing about a repeat of one that it has dropped.
_REPEATS_WITHIN_BYTES = 8 * 1024 * 1024
_LEAST_ANSWER_BYTES = 2048  # so that the store's limit on their number is kept too


class Clients:
    def __init__(self, urls: list[str], history: History, seed: int) -> None:
        self._urls = urls
        self._history = history
        self._rng = random.Random(seed)
        self._answer_bytes = 0
        self._asked: dict[str, int] = {}  # by key, `_answer_bytes` at its first try
        self._threads: list[threading.Thread] = []
        self._finishing = threading.Event()
        self._giving_up = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._giving_up.set()
        self.finish(2 * _TRY_S)

    def start(self, client: Client, mean_pause_s: float) -> None:
        def work() -> None:
            while not self._finishing.wait(self._rng.uniform(0, 2 * mean_pause_s)):
                step = client.next_step()
                age = self._answer_bytes - self._asked.get(step.key, self._answer_bytes)
                if age < _REPEATS_WITHIN_BYTES:
                    self._ask(step)

        self._spawn(work)

    def send(self, step: Step) -> threading.Thread:
        """The thread ends once the step has its answer."""
        return self._spawn(lambda: self._ask(step))

    def status_of(self, step: Step) -> int | None:
        answers = self._history.of(Answered)
        return next((a.status for a in answers if a.key == step.key and a.status), None)

    def finish(self, timeout_s: float) -> None:
        """Takes no new steps, and waits for the open ones."""
        self._finishing.set()
        deadline = time.monotonic() + timeout_s
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=work, name="client", daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def _ask(self, step: Step) -> None:
        if step.key not in self._asked:
            self._asked[step.key] = self._answer_bytes
            self._history.add(Asked(time.time(), step))
        while not self._try(step) and not self._giving_up.wait(_RETRY_AFTER_S):
            pass

    def _try(self, step: Step) -> bool:
        method, path, body = _route(step)
        url, headers = self._rng.choice(self._urls) + path, {"Idempotency-Key": step.key}
        headers |= (authorization := local_authorization(url))
        unproven = () if authorization else (401,)
        sent_at = time.time()
        try:
            with direct_session() as session:
                answer = session.request(method, url, json=body, headers=headers, timeout=_TRY_S)
        except requests.RequestException:
            answer = None
        # A replica that was down when its token was looked for may have answered after all.
        if answer is None or answer.status_code in (*_NO_VERDICT, *unproven):
            self._history.add(Answered(time.time(), step.key, sent_at, None))
            return False
        digest = hashlib.sha256(answer.content).hexdigest()[:16]
        self._history.add(Answered(time.time(), step.key, sent_at, answer.status_code, digest))
        self._answer_bytes += max(len(answer.content), _LEAST_ANSWER_BYTES)
        return True


def _route(step: Step) -> tuple[str, str, dict[str, Any] | None]:
    job = f"/v1/jobs/{step.job}"
    match step.action:
        case "apply":
            return "PUT", job, step.spec
        case "define" if step.spec:
            return "PUT", f"/v1/namespaces/{step.spec['name']}?force=true", step.spec
        case "delete":
            return "DELETE", job, None
        case "scale":
            return "POST", f"{job}/scale", {"instances": step.instances}
        case "kill" | "abandon":
            return "POST", f"/v1/tasks/{step.task_id}/{step.action}", None
    return "POST", f"{job}/{step.action}", None
