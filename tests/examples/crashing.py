"""Runs a framework that crashes at chosen operations: `python crashing.py FOLDER FILE ARGUMENTS`.

A file in FOLDER named `crash-before-RESERVE` ends the process once that operation is committed but
not sent. `crash-after-RESERVE` ends it once Mesos has the call. Each file causes one crash.
"""

import asyncio
import os
import runpy
import signal
import sys
from pathlib import Path

from hasched.ha.mesos.messages import JsonCall
from hasched.ha.mesos.subscription import Subscription

FOLDER = Path(sys.argv[1])
carry_out = Subscription.carry_out
tasks = []


def is_due(moment, effects):
    sent = b"".join(call.data for call in effects.calls if isinstance(call, JsonCall))
    for file in FOLDER.glob(f"crash-{moment}-*"):
        if f'"{file.name.rpartition("-")[2]}"'.encode() in sent:
            file.unlink()
            return True
    return False


def crash(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def carry_out_or_crash(subscription, effects):
    if is_due("before", effects):
        crash()
    carry_out(subscription, effects)
    if is_due("after", effects):
        tasks.append(asyncio.create_task(subscription.drain()))
        tasks[-1].add_done_callback(crash)


if __name__ == "__main__":
    Subscription.carry_out = carry_out_or_crash
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
