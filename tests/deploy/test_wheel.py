import sys
import zipfile

from tests.deploy.tools import ROOT, run


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    """The build leaves out whatever .gitignore matches, which no other test would show."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.iterdir()
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}

    files = [path for path in (ROOT / "hasched").rglob("[!.]*") if path.is_file()]
    assert held == {str(path.relative_to(ROOT)) for path in files if path.suffix != ".pyc"}
    assert "hasched/api/dashboard/static/index.html" in held
