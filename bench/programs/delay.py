"""A loopback relay that adds latency. Its arguments are PORT TARGET_PORT SECONDS.

It takes no bandwidth away. It uses threads, since an event loop rounds its
timers up to a whole millisecond.
"""

import socket
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from hasched.local.ports import LOOPBACK

# Each chunk has the time at which to send it. An empty one marks the end.
Chunks = SimpleQueue[tuple[float, bytes]]


def _receive(source: socket.socket, chunks: Chunks, delay_s: float) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            chunks.put((time.monotonic() + delay_s, data))
    chunks.put((0, b""))


def _deliver(chunks: Chunks, sink: socket.socket) -> None:
    with suppress(OSError):
        while (chunk := chunks.get())[1]:
            if (early_s := chunk[0] - time.monotonic()) > 0:
                time.sleep(early_s)
            sink.sendall(chunk[1])
        sink.shutdown(socket.SHUT_RDWR)


def main(port: int, target_port: int, delay_s: float) -> None:
    with socket.create_server((LOOPBACK, port)) as listener:
        print("Listening", flush=True)
        while True:
            client = listener.accept()[0]
            server = socket.create_connection((LOOPBACK, target_port))
            for source, sink, seconds in ((client, server, delay_s), (server, client, 0)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                chunks = Chunks()
                threading.Thread(target=_receive, args=(source, chunks, seconds)).start()
                threading.Thread(target=_deliver, args=(chunks, sink)).start()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
