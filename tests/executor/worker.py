"""An executor whose tasks do what their data names. It notes what happens on standard output."""

import os
import sys
import threading

from hasched.executor import serve


def note(text):
    os.write(1, f"{text}\n".encode())


def echo(task):
    for message in task.messages():
        if message == b"stop":
            return
        task.send(message.upper())


def flood(task):
    for number in range(1, 101):
        task.send(b"%d" % number)


def recover(task):
    task.report("warming up", healthy=False)
    task.receive()
    task.report("ready", healthy=True)
    task.killed.wait()


def hang(task):
    # Not a daemon, so an ordinary exit would wait for it.
    (thread := threading.Thread(target=threading.Event().wait, daemon=False)).start()
    thread.join()


async def never_awaited(task):
    pass


BEHAVIOURS = {
    "finish": lambda task: None,
    "divide": lambda task: 1 / 0,
    "exit 0": lambda task: sys.exit(0),
    "exit 3": lambda task: sys.exit(3),
    "send text": lambda task: task.send("text"),
    "async": never_awaited,
    "describe": lambda task: task.send(f"{task.rank} {task.env['MODE']} {task.labels}".encode()),
    "variables": lambda task: task.send(" ".join(task.env.values()).encode()),
    "poll": lambda task: task.send(repr(task.receive(timeout=0.01)).encode()),
    "wait": lambda task: task.killed.wait(),
    "echo": echo,
    "flood": flood,
    "recover": recover,
    "hang": hang,
}


def run(task):
    note(f"run {task.id}")
    return BEHAVIOURS[task.data.decode()](task)


if __name__ == "__main__":
    serve(
        run,
        on_message=lambda data: note(f"plain {data.decode()}"),
        on_shutdown=lambda: note("shutdown"),
    )
