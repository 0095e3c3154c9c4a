"""IDs, groups and dependencies."""

from tests.imports.marathon.importing import imported


def member(app_id, *dependencies):
    return {"id": app_id, "cmd": "./serve", "dependencies": dependencies}


def needs(outcome):
    return {name: [need.job for need in job.needs] for name, job in outcome.jobs.items()}


def test_dependencies_on_apps_and_groups_become_needs():
    data = {"id": "data", "apps": [member("db"), member("cache", "db")]}
    front = {
        "id": "/shop/front",
        "dependencies": ["../data"],
        "apps": [member("api"), member("web", "../api", "/auth")],
    }
    outcome = imported({"id": "shop", "groups": [data, front], "version": "2020-01-01"})
    assert outcome.lost == []
    assert needs(outcome) == {
        "shop_data_db": [],
        "shop_data_cache": ["shop_data_db"],
        "shop_front_api": ["shop_data_db", "shop_data_cache"],
        "shop_front_web": ["shop_front_api", "auth", "shop_data_db", "shop_data_cache"],
    }
    assert "'/auth' is not among these apps" in outcome.text


def test_a_cycle_and_an_unknown_relative_id_are_losses():
    outcome = imported([member("a", "/b"), member("b", "/a"), member("c", "../d")])
    assert needs(outcome) == {"a": ["b"], "b": [], "c": []}
    assert outcome.lost == ["dependencies", "dependencies"]


def test_different_ids_give_different_names():
    ids = ["/a/b", "/a-b", "/a.b", "/x" * 60 + "/1", "/x" * 60 + "/2"]
    outcome = imported(list(map(member, ids)))
    assert [job.env["MARATHON_APP_ID"] for job in outcome.jobs.values()] == ids
    assert (outcome.lost, outcome.noted) == ([], ["id", "id"])


def test_a_second_app_of_one_name_is_left_out():
    outcome = imported([member("/web"), member("Web")])
    assert (list(outcome.jobs), outcome.lost) == (["web"], ["id"])


def test_a_pod_and_a_groups_own_fields_are_reported():
    group = {"id": "/", "apps": [member("a")], "pods": [{"id": "p"}], "enforceRole": True}
    outcome = imported(group)
    assert (list(outcome.jobs), outcome.lost) == (["a"], ["enforceRole", "containers"])
