import queue

from hasched import host_lookup
from hasched.local.processes import wait_for


def test_the_last_address_stands_while_the_name_server_is_slow_or_fails(monkeypatch):
    answers = queue.Queue()
    monkeypatch.setattr(host_lookup, "_look_up", lambda host: answers.get(timeout=60))
    monkeypatch.setattr(host_lookup, "REFRESH_AFTER_S", 0)
    monkeypatch.setattr(host_lookup, "RETRY_AFTER_S", 0)
    hosts, seen = host_lookup.HostLookup(), set()

    def is_at(address):
        seen.add(found := hosts.address_of("agent").result(0))
        return found == address

    first = hosts.address_of("agent")
    assert not first.cancel()
    answers.put("127.0.0.1")
    assert first.result(60) == "127.0.0.1"
    for answer in (None, None, "127.0.0.2"):
        answers.put(answer)
    wait_for(lambda: is_at("127.0.0.2"), "the new address")
    answers.put(None)  # for a lookup that may be under way
    assert seen == {"127.0.0.1", "127.0.0.2"}
