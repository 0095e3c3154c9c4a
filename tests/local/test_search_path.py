import os

from hasched.local.processes import task_search_path


def test_another_users_task_gets_no_folder_that_it_cannot_enter(tmp_path, monkeypatch):
    (closed := tmp_path / "closed").mkdir(mode=0o700)
    (inside := closed / "bin").mkdir(mode=0o755)
    monkeypatch.setenv("PATH", f"{inside}:/usr/bin")
    assert task_search_path().split(os.pathsep)[1:] == [str(inside), "/usr/bin"]
    assert task_search_path(for_other_user=True).split(os.pathsep)[1:] == ["/usr/bin"]
