"""The `hasched` command, unchanged but for two signals that the benchmark sends.

BLOCK_LOOP blocks the loop for good, while the threads that keep its connections alive go on.
PROFILE starts cProfile on the loop; a second one saves the profile where PROFILE_VARIABLE says.
"""

import cProfile
import os
import signal
import threading

BLOCK_LOOP = signal.SIGUSR1
PROFILE = signal.SIGUSR2
PROFILE_VARIABLE = "BENCH_PROFILE"


def _start_profile(*_: object) -> None:
    profile = cProfile.Profile()

    def save(*_: object) -> None:
        path = os.environ[PROFILE_VARIABLE]
        profile.dump_stats(f"{path}.part")
        signal.signal(PROFILE, _start_profile)
        os.replace(f"{path}.part", path)

    signal.signal(PROFILE, save)
    profile.enable()


if __name__ == "__main__":
    from hasched.cli import main

    signal.signal(BLOCK_LOOP, lambda *_: threading.Event().wait())
    signal.signal(PROFILE, _start_profile)
    main()
