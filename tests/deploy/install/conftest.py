import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def outside():
    """A folder that is open to every user, as pytest's own are not."""
    with tempfile.TemporaryDirectory(prefix="hasched-install-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()
