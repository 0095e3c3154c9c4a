"""Steady requests to every task, found as a load balancer finds them."""

import socket
import threading
from contextlib import suppress

import requests

from hasched.web import direct_session

PAUSE_S = 0.02


def ask(address):
    """The PID that answers there, and its volume's data."""
    with socket.create_connection(address, timeout=30) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        pid, data = connection.makefile().read().rpartition("\n")[2].split(" ")
    return int(pid), data


def serving(url):
    """By task ID: the app and the address of each running, healthy task that /v2 lists."""
    with direct_session() as session:
        answer = session.get(f"{url}/v2/tasks", timeout=30)
    answer.raise_for_status()
    return {
        task["id"]: (task["appId"], (task["host"], task["ports"][0]))
        for task in answer.json()["tasks"]
        if task["state"] == "TASK_RUNNING"
        and all(result["alive"] for result in task.get("healthCheckResults", ()))
    }


class Traffic:
    """Takes its backends from the first of `urls` that answers, and keeps them while none does.

    A request is lost if it fails, or if an app that it is `expecting` has no backend.
    """

    def __init__(self, urls, expecting):
        self.urls, self._expecting = urls, set(expecting)
        self.answered, self.lost = 0, []
        self.rounds_from = dict.fromkeys(urls, 0)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _run(self):
        backends = {}
        while not self._done.wait(0.2):
            source = None
            for url in self.urls:
                with suppress(requests.RequestException):
                    backends, source = serving(url), url
                    break
            self.lost += self._expecting - {app_id for app_id, _ in backends.values()}
            for task_id, (_, address) in backends.items():
                if self._done.wait(PAUSE_S):
                    return
                try:
                    ask(address)
                    self.answered += 1
                except (OSError, ValueError) as error:
                    self.lost.append(f"{task_id}: {error}")
            if source:
                self.rounds_from[source] += 1
