"""A reader who follows a page: `hasched dev` in one terminal, and bash in another."""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from hasched.local.ports import lease_free_port
from tests.docs.transcript import REPOSITORY, Command, File, steps
from tests.runbooks.shell import Shell

# These change nothing, so a reader repeats them until the cluster has caught up.
_ONLY_LOOKS = re.compile(
    r"hasched (agents|cluster|doctor|logs|namespaces|status|volumes|why)\b|cat "
)


class Reader:
    def __init__(self, directory):
        self.printed = defaultdict(list)  # by command, as the page has it
        self._directory = directory
        self._cleanup = ExitStack()

    def __enter__(self):
        (self._directory / "examples").symlink_to(REPOSITORY / "examples")
        self.shell = Shell(self._directory)
        self._cleanup.callback(self.shell.close)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def cluster(self):
        return json.loads((self._directory / ".hasched/cluster.json").read_text())

    @property
    def urls(self):
        return ",".join(replica["url"] for replica in self.cluster["replicas"])

    def follow(self, page, fill_in=lambda line: line):
        """`fill_in` puts this run's addresses and process IDs into a command."""
        for step in steps(page):
            match step:
                case File(name, text):
                    (self._directory / name).write_text(text)
                case Command(line) if line.startswith("hasched dev"):
                    assert not step.missing_from(self.start_dev(*line.split()[2:]))
                case Command(line):
                    self.printed[line].append(self._type(step._replace(line=fill_in(line))))

    def start_dev(self, *flags):
        """Uses free ports, since other clusters may run beside it. Returns what it printed."""
        leases = [lease_free_port() for _ in range(9)]
        for lease in leases:
            self._cleanup.callback(lease.release)
        ports = ",".join(f"{lease.port}-{lease.port}" for lease in leases)
        resources = f"--agent-resources=cpus:4;mem:4096;watts:200;ports:[{ports}]"
        command = [sys.executable, "-m", "hasched", "dev", *flags, "--port=0", resources]
        dev = subprocess.Popen(command, cwd=self._directory, stdout=subprocess.PIPE, text=True)
        self._cleanup.enter_context(dev)
        self._cleanup.callback(dev.terminate)
        output = ""
        while "Ctrl-C" not in output:
            line = dev.stdout.readline()
            assert line, f"`hasched dev` has ended:\n{output}"
            output += line
        return output

    def _type(self, command):
        deadline = time.monotonic() + (60 if _ONLY_LOOKS.match(command.line) else 0)
        while True:
            output, failed = self.shell.paste(command.line)
            missing = command.missing_from(output)
            if not failed and not missing:
                print(f"$ {command.line}\n{output}")
                return output
            assert time.monotonic() < deadline, f"$ {command.line}\n{output}\nlacks {missing}"
            time.sleep(0.2)
