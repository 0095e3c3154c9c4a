import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.upgrade.mixed_cluster import MixedCluster


@pytest.fixture(params=["secured", "open"])
def cluster(request):
    # Not under tmp_path, which tasks that run as another user cannot enter.
    directory = Path(tempfile.mkdtemp(prefix="hasched-upgrade-"))
    directory.chmod(0o755)
    failures = request.session.testsfailed
    with ExitStack() as stack:
        yield MixedCluster(directory, stack, secured=request.param == "secured")
    if request.session.testsfailed == failures:
        shutil.rmtree(directory)
