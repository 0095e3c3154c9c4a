"""Runs an MPI program with one rank in each task, and starts the whole ring again if one fails.

The scheduler holds offers until every rank fits, and launches them all in one callback. That is one
commit, so a failover never leaves half a ring. Agents need MPICH and a C compiler, but no ssh.

    python mpi_ring.py --master MASTER [--zk STORE] --size 3
"""

import argparse
import getpass
import logging
import sys
from collections import defaultdict

from addict import Dict

from hasched.ha import MesosSchedulerDriver, Scheduler, SchedulerDriver

NEEDS = {"cpus": 1, "mem": 256}
TRIES = 3
ENDS = {"TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_LOST"}

SOURCE = r"""
#include <mpi.h>
#include <stdio.h>

/* A token goes once round the ring, and each rank adds its own number to it. */
int main(int argc, char **argv) {
    int rank, size, token = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm ring = MPI_COMM_WORLD;
    MPI_Comm_rank(ring, &rank);
    MPI_Comm_size(ring, &size);
    if (rank == 0) MPI_Send(&token, 1, MPI_INT, 1, 0, ring);
    MPI_Recv(&token, 1, MPI_INT, (rank + size - 1) % size, 0, ring, MPI_STATUS_IGNORE);
    printf("rank %d of %d got %d\n", rank, size, token);
    token += rank;
    if (rank != 0) MPI_Send(&token, 1, MPI_INT, (rank + 1) % size, 0, ring);
    return MPI_Finalize();
}
"""

# Rank 0 runs mpiexec at HOST:PORT. With the manual launcher it starts nothing, and waits for a
# proxy from each task. Its `-hosts` are only labels, which differ so that each rank has a proxy.
SCRIPT = r"""
set -e
suffix=$(command -v mpicc.mpich > /dev/null && echo .mpich || true)  # as on Debian
printf %s "$SOURCE" | "mpicc$suffix" -x c -o ring -
case $HOST in 127.* | localhost) export UCX_TLS=sm,self; esac  # one machine needs no network
if [ "$RANK" = 0 ]; then
    MPIEXEC_PORT_RANGE=$PORT:$PORT "mpiexec$suffix" -launcher manual -localhost "$HOST" \
        -hosts "$(seq -f 127.0.0.%g "$SIZE" | paste -sd, -)" -n "$SIZE" -genvnone -wdir / \
        sh -c 'cd "$MESOS_SANDBOX" && sh -c "$COMMAND" && touch succeeded' &
fi
until hydra_pmi_proxy --control-port "$HOST:$PORT" --proxy-id "$RANK" \
    --rmk user --launcher manual --demux poll --pgid 0 --retries 0 --usize -2 2> errors
do
    grep -q 'unable to connect' errors || { cat errors >&2; exit 1; }
    sleep 0.2  # mpiexec does not listen yet
done
test -e succeeded  # a proxy does not pass on its rank's exit status
wait
"""

log = logging.getLogger("mpi_ring")


class Ring(Scheduler):
    def __init__(self, size: int, command: str) -> None:
        self.size = size
        self.command = command
        self.held: dict[str, Dict] = {}  # offers end with the subscription, so memory will do

    def registered(self, driver: SchedulerDriver, frameworkId: Dict, masterInfo: Dict) -> None:
        if not driver.state:
            driver.state.update(tries=0, running=[], is_broken=False)

    def disconnected(self, driver: SchedulerDriver) -> None:
        self.held.clear()

    def offerRescinded(self, driver: SchedulerDriver, offerId: Dict) -> None:
        self.held.pop(offerId.value, None)

    def processHeartBeat(self, driver: SchedulerDriver) -> None:
        self.decline_held(driver)  # a ring that does not fit must not starve other frameworks

    def resourceOffers(self, driver: SchedulerDriver, offers: list[Dict]) -> None:
        self.held |= {offer.id.value: offer for offer in offers}
        if not driver.state["running"]:
            self.launch_if_all_fit(driver)
        if driver.state["running"]:
            self.decline_held(driver)
            driver.suppressOffers()

    def statusUpdate(self, driver: SchedulerDriver, update: Dict) -> None:
        log.info("%s: %s", update.task_id.value, update.state)
        state, running = driver.state, driver.state["running"]
        if update.state not in ENDS or update.task_id.value not in running:
            return

        running.remove(update.task_id.value)
        if update.state != "TASK_FINISHED" and not state["is_broken"]:
            state["is_broken"] = True
            for task_id in running:
                driver.killTask({"value": task_id})
        if running:
            return
        if state["is_broken"] and state["tries"] < TRIES:
            driver.reviveOffers()
        else:
            driver.stop()

    def launch_if_all_fit(self, driver: SchedulerDriver) -> None:
        by_agent = defaultdict(list)
        for offer in self.held.values():
            by_agent[offer.agent_id.value].append(offer)
        agents = sorted(by_agent.values(), key=first_port, reverse=True)  # rank 0 needs a port
        places = [offers for offers in agents for _ in range(room_in(offers))][: self.size]
        if len(places) < self.size or not (port := first_port(places[0])):
            return

        driver.state.update(tries=driver.state["tries"] + 1, is_broken=False)
        ring = {"TRY": driver.state["tries"], "HOST": places[0][0].hostname, "PORT": port}
        tasks = [self.task(rank, ring, offers[0]) for rank, offers in enumerate(places)]
        driver.state["running"] = [task.task_id.value for task in tasks]
        for offers in agents:
            here = [task for task in tasks if task.agent_id == offers[0].agent_id]
            driver.launchTasks([offer.id for offer in offers], here)
        self.held.clear()

    def decline_held(self, driver: SchedulerDriver) -> None:
        while self.held:
            driver.declineOffer(self.held.popitem()[1].id)

    def task(self, rank: int, ring: dict[str, object], offer: Dict) -> Dict:
        resources = [scalar(name, amount) for name, amount in NEEDS.items()]
        if rank == 0:
            port = {"begin": ring["PORT"], "end": ring["PORT"]}
            resources.append(Dict(name="ports", type="RANGES", ranges={"range": [port]}))
        values = ring | {"RANK": rank, "SIZE": self.size, "SOURCE": SOURCE, "COMMAND": self.command}
        variables = [{"name": name, "value": str(value)} for name, value in values.items()]
        return Dict(
            name=f"rank {rank}",
            task_id={"value": f"ring-{ring['TRY']}-rank-{rank}"},
            agent_id=offer.agent_id,
            resources=resources,
            command={"value": SCRIPT, "environment": {"variables": variables}},
        )


def offered(offers: list[Dict], name: str) -> list[Dict]:
    return [resource for offer in offers for resource in offer.resources if resource.name == name]


def room_in(offers: list[Dict]) -> int:
    """How many ranks fit in these offers of one agent."""
    free = {name: sum(each.scalar.value for each in offered(offers, name)) for name in NEEDS}
    return min(int(free[name] // amount) for name, amount in NEEDS.items())


def first_port(offers: list[Dict]) -> int:
    """0 if they hold none."""
    return next((int(ports.ranges.range[0].begin) for ports in offered(offers, "ports")), 0)


def scalar(name: str, amount: float) -> Dict:
    return Dict(name=name, type="SCALAR", scalar={"value": amount})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--master", required=True, help="host:port, or zk://…/mesos")
    parser.add_argument("--zk", help="a store from `hasched init`; each copy is then a replica")
    parser.add_argument("--size", type=int, default=3)
    parser.add_argument("--command", default="sleep 10; ./ring", help="what each rank runs")
    args = parser.parse_args()
    if args.size < 2:
        parser.error("--size must be at least 2")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")

    driver = MesosSchedulerDriver(
        lambda: Ring(args.size, args.command),
        {"name": "mpi_ring", "user": getpass.getuser()},
        args.master,
        use_addict=True,
        zk=args.zk,
    )
    driver.run()
    if driver.state["is_broken"]:
        sys.exit(f"the ring has broken {TRIES} times")


if __name__ == "__main__":
    main()
