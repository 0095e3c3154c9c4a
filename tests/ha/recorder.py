"""A scheduler or an executor whose callbacks a test can wait for."""

import queue


class Recorder:
    """Records each callback of `interface`, and then runs the hook that has its name."""

    def __init__(self, interface, **hooks):
        self.calls = queue.Queue()
        self._skipped = []
        for name in vars(interface):
            if not name.startswith("_"):
                setattr(self, name, self._callback(name, hooks.get(name, lambda *_: None)))

    def next(self, name):
        """The arguments of the next callback, which must have this name."""
        found, *arguments = self.calls.get(timeout=60)
        assert found == name, arguments
        return arguments

    def first(self, name):
        """The arguments of the earliest unread callback with this name."""
        while not (found := [call for call in self._skipped if call[0] == name]):
            self._skipped.append(self.calls.get(timeout=60))
        self._skipped.remove(found[0])
        return list(found[0][1:])

    def _callback(self, name, hook):
        def callback(driver, *arguments):
            self.calls.put((name, *arguments))
            hook(driver, *arguments)

        return callback
