from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from hasched import Job
from hasched.spec.dependencies import find_cycle, in_apply_order, service_variable

nodes = st.sampled_from("abcde")


def order(**after):
    jobs = [Job(name=n, kind="batch", command="x", after=list(a)) for n, a in after.items()]
    return "".join(job.name for job in in_apply_order(jobs))


def test_service_variables():
    assert service_variable("db.main", "admin-ui") == "HASCHED_SERVICE_DB_MAIN__ADMIN_UI"


def test_followers_are_applied_first_and_the_rest_keep_their_order():
    assert order(c="", a="z", b="") == "cab"
    assert order(a="", b="a", c="b") == "cba"
    assert order(x="", a="", b="a", c="a", d="bc", y="") == "xdbcay"


def test_a_cycle_loses_no_job():
    assert order(a="b", b="a", c="") == "cab"


@given(st.dictionaries(nodes, st.lists(nodes, max_size=2)))
def test_a_cycle_is_found_exactly_when_there_is_one(graph):
    edges = graph | {"start": list(graph)}
    cycle = find_cycle("start", lambda name: edges.get(name, ()))
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        assert cycle[0] == cycle[-1]
        assert len(set(cycle)) == len(cycle) - 1
        assert all(later in graph[earlier] for earlier, later in pairwise(cycle))
    else:
        assert cycle is None


def test_a_deep_graph_with_many_paths_is_walked_once():
    asked = []

    def edges(name):
        asked.append(name)
        return [str(int(name) + step) for step in (1, 2) if int(name) + step < 20_000]

    assert find_cycle("0", edges) is None
    assert len(asked) == 20_000
