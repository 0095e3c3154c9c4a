from chaos.sim.jobs.incidents.script import settled_leader
from chaos.sim.jobs.world import JobWorld
from hasched.ha.log.checksum import encode_znode
from hasched.ha.zookeeper.interface import Create, Delete
from hasched.proto.store_pb2 import Term


def test_a_leader_steps_down_for_a_new_store_that_has_reached_its_epoch():
    world = JobWorld(0)
    terms = []

    async def script():
        await world.start()
        machine = await settled_leader(world)
        terms.append(machine.leader)
        tree, store = world.ensemble.tree, world.store
        tree[store.epoch] = tree[store.epoch]._replace(data=encode_znode(Term(store_id="another")))
        touched = f"{store.candidates}/touched"
        world.ensemble.transact(None, [Create(touched), Delete(touched)])
        await world.until("it to step down", lambda: machine.leader is None, 2)
        terms.append(machine.leader)

    world.play(script())
    assert [term and term.epoch for term in terms] == [1, None]
