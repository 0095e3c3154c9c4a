"""`hasched haproxy` as a process, and steady requests through it that are never sent twice."""

import http.client
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

from hasched.local.ports import lease_free_port
from hasched.local.processes import Daemon, wait_for
from tests.deploy.tools import tool

CLIENTS = 4
PAUSE_S = 0.02


@contextmanager
def running_balancer(folder, urls, text):
    """`text` is its file, which listens on 127.0.0.1:8080. A free port takes that one's place."""

    def write(text):
        file.write_text(text.replace("127.0.0.1:8080", f"127.0.0.1:{lease.port}"))

    file, lease = folder / "services.cfg", lease_free_port()
    flags = ["--url", ",".join(urls), "--haproxy", tool("haproxy")]
    command = [sys.executable, "-m", "hasched", "haproxy", *flags, str(file)]
    balancer = Daemon("hasched haproxy", command, folder / "balancer.log")
    balancer.port, balancer.write = lease.port, write
    with ExitStack() as stack:
        stack.callback(lease.release)
        stack.callback(balancer.terminate)
        write(text)
        balancer.start()
        yield balancer


def wait_for_log(daemon, phrase, times=1):
    daemon.wait_for(lambda: daemon.log_path.read_text().count(phrase) >= times, f"log {phrase!r}")


def ask(port, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        return _ask(connection, "GET", headers)


def _ask(connection, method, headers):
    """The status and the text, or None and the error."""
    try:
        connection.request(method, "/", b"order" if method == "POST" else None, headers)
        response = connection.getresponse()
        return response.status, response.read().decode().strip()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return None, repr(error)


class Traffic(ExitStack):
    """Half of its clients keep their connections open."""

    def __init__(self, port, methods=("GET",)):
        super().__init__()
        self.answers, self.lost = Counter(), []
        self._over, self._counting = threading.Event(), threading.Lock()
        for number in range(CLIENTS):
            method, keeps_alive = methods[number // 2 % len(methods)], number % 2
            thread = threading.Thread(target=self._keep_asking, args=(port, method, keeps_alive))
            thread.start()
            self.callback(thread.join)
        self.callback(self._over.set)

    def wait_for_answers(self, count=20):
        """Which answers the next requests get."""
        before = self._so_far()
        wait_for(lambda: (self._so_far() - before).total() >= count, "requests to be answered")
        return set(self._so_far() - before)

    def _so_far(self):
        with self._counting:
            return self.answers.copy()

    def _keep_asking(self, port, method, keeps_alive):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            while not self._over.wait(PAUSE_S):
                status, text = _ask(connection, method, {})
                with self._counting:
                    if status == 200:
                        self.answers[text] += 1
                    else:
                        self.lost.append((method, status, text))
                if not keeps_alive:
                    connection.close()
