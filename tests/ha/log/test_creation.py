"""Creating a store, and finding that there is none."""

import asyncio

import pytest

from hasched.errors import Conflict
from hasched.ha.log.creation import create_store
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Log
from hasched.ha.zookeeper.interface import NoAnswer, StoreError
from hasched.scheduler.model.state import State
from tests.ha.log.writer import Link, lose_reply, rows, tree


async def test_init_creates_an_empty_store_and_a_repeat_changes_nothing(zk, address):
    identity, created = await create_store(address)
    log = await Log.load(Store(zk, address.path), State())
    assert (created, log.identity, log.position, rows(log)) == (True, identity, 0, {})

    before = await tree(zk, address.path)
    assert await create_store(address) == (identity, False)
    assert await create_store(address, identity.framework_id) == (identity, False)
    with pytest.raises(Conflict, match=identity.framework_id):
        await create_store(address, "another")
    assert await tree(zk, address.path) == before


async def test_inits_that_race_agree_on_one_framework_id(zk, address):
    store = Store(zk, address.path)
    wishes = [Identity.new() for _ in range(5)]
    # On one connection they move in step, so each finds the path empty.
    await asyncio.gather(*map(store.initialise, wishes))
    assert await store.identify() == wishes[0]


async def test_of_three_clients_that_init_at_once_one_creates_the_store(address, runner):
    results = await asyncio.gather(*(create_store(address) for _ in range(3)))
    assert len({identity for identity, _ in results}) == 1
    assert sorted(created for _, created in results) == [False, False, True]


@pytest.mark.parametrize("writes_before", range(3))
async def test_an_init_whose_reply_is_lost_can_be_repeated(zk, address, writes_before):
    link, identity = Link(zk), Identity.new()
    link.faults += [*[None] * writes_before, lose_reply]
    store = Store(link, address.path)
    with pytest.raises(NoAnswer):
        await store.initialise(identity)
    await store.initialise(identity)
    assert (await Log.load(store, State())).identity == identity


@pytest.mark.parametrize("child", ["log_replicas", "meta"])
async def test_init_leaves_someone_elses_path_alone(zk, operator, address, child):
    operator.create(f"{address.path}/{child}", b"theirs", makepath=True)
    before = await tree(zk, address.path)
    with pytest.raises(StoreError, match=child):
        await create_store(address)
    assert await tree(zk, address.path) == before


async def test_a_missing_root_names_init_and_is_not_created(zk, address):
    with pytest.raises(StoreError, match=f"no hasched store at {address.path}.*`hasched init`"):
        await Log.load(Store(zk, address.path), State())
    assert not await zk.exists(address.path)


async def test_a_failed_read_is_not_taken_for_a_missing_store(store):
    link = Link(store.zk)

    async def get(path, watch=None):
        raise NoAnswer

    link.get = get
    with pytest.raises(NoAnswer):
        await Log.load(Store(link, store.root), State())


@pytest.mark.parametrize("framework_id", [None, "from-a-lost-store"])
async def test_a_store_for_an_existing_framework_expects_strays(zk, address, framework_id):
    await create_store(address, framework_id)
    log = await Log.load(Store(zk, address.path), State())
    assert log.state.cluster.expects_strays == (framework_id is not None)
