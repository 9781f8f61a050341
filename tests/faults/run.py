"""The fault run: `python -m tests.faults.run --help`. It starts its own three Kafka brokers.

Each client has a deployment of its own on the one cluster. They suffer their faults side by side,
and those of the brokers together.
"""

import argparse
import math
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from tests.faults.deployment import COMMANDS, KILLS, OF_TEACHERS, OTHERS, Deployment, patiently
from tests.faults.verdict import verdict
from tests.kafka.cluster import LocalCluster

CLIENTS = ["confluent", "kafka-python"]
# Every kind once, and then mostly kills.
CONSUMER_FAULTS = [
    *(*KILLS, *COMMANDS, "rescore", *OTHERS, *OF_TEACHERS),
    *(*KILLS * 7, *["kill_scorer", "kill_teacher"] * 14, *OF_TEACHERS * 2),
]
BROKER_FAULTS = [
    *("kill_leader", "kill_group_coordinator", "freeze_broker", "two_brokers_down"),
    *("rolling_restart", "kill_transaction_coordinator", "kill_leader", "freeze_broker"),
    *("kill_transaction_coordinator", "kill_group_coordinator"),
]
_FREEZE_S = 5  # long enough for the cluster to elect other leaders


def fault_run(
    cluster,
    folder,
    *,
    clients,
    faults,
    broker_faults,
    seed,
    kinds=CONSUMER_FAULTS,
    transactions=True,
    teacher=0,
    minutes=math.inf,
):
    """Returns the problems found, which should be none.

    `faults` are for each client, and so is `teacher`, the cap on calls. With 0 there is no teacher.
    """
    kinds = [kind for kind in kinds if teacher or kind not in OF_TEACHERS]
    rng, done, deadline = random.Random(seed), Counter(), time.monotonic() + 60 * minutes
    with ExitStack() as stack:
        deployments = [
            stack.enter_context(
                Deployment(cluster.address, client, folder / client, seed, transactions, teacher)
            )
            for client in clients
        ]
        threads = stack.enter_context(ThreadPoolExecutor(len(clients)))

        def each(action):
            return list(threads.map(action, deployments))

        def suffer(some, deployment):
            for kind in some:
                deployment.suffer(kind)

        each(Deployment.send)
        plan = list(islice(cycle(kinds), faults))
        rng.shuffle(plan)
        rounds = list(islice(cycle(BROKER_FAULTS), broker_faults)) or [None]
        for number, broker_fault in enumerate(rounds):
            if time.monotonic() > deadline:
                break
            some = plan[number :: len(rounds)]
            each(partial(suffer, some))
            done.update(some * len(clients))
            if broker_fault:
                each(Deployment.recover)
                _strike(cluster, broker_fault, rng.choice(deployments), each, rng)
                done[broker_fault] += 1
            print(
                f"{time.strftime('%X')} {done.total()} faults, the last {broker_fault}", flush=True
            )
        each(Deployment.finish)
        print(f"{done.total()} faults: {dict(done)}")
        problems = []
        for deployment in deployments:
            found, summary = patiently(partial(verdict, deployment))
            print(
                f"{deployment.client}: {summary}; struck {dict(sorted(deployment.struck.items()))}"
            )
            problems += [f"{deployment.client}: {problem}" for problem in found]
        return problems


def _strike(cluster, fault, watched, each, rng):
    topics, nodes = watched.pipeline.topics, list(cluster.nodes.values())
    led = {
        "kill_group_coordinator": "__consumer_offsets",
        "kill_transaction_coordinator": "__transaction_state",
    }
    victim = cluster.leader(led.get(fault) or rng.choice([topics.journal, topics.labels]))
    each(Deployment.send)
    watched.await_a_bad_moment(rng.choice(["journal", "labels"]))
    if fault == "rolling_restart":
        for node in nodes:
            node.stop()
            each(Deployment.send)
            cluster.start()
    elif fault == "freeze_broker":
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(_FREEZE_S)
        victim.process.send_signal(signal.SIGCONT)
    else:
        victim.kill()
        if fault == "two_brokers_down":
            rng.choice([node for node in nodes if node is not victim]).kill()
        else:
            each(Deployment.send)  # which waits for the elections
    cluster.start()
    each(Deployment.send)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--faults", type=int, default=475, help="in consumers, for each client")
    parser.add_argument(
        "--kinds",
        nargs="+",
        choices=sorted(set(CONSUMER_FAULTS)),
        default=CONSUMER_FAULTS,
        metavar="KIND",
        help="of those faults, in equal shares: %(choices)s",
    )
    parser.add_argument(
        "--teacher",
        type=int,
        default=0,
        metavar="CALLS",
        help="add two teachers with this cap; the traffic goes on until they reach it",
    )
    parser.add_argument("--broker-faults", type=int, default=50)
    parser.add_argument(
        "--minutes", type=float, default=math.inf, help="stop early after this long"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the traffic and the faults' order")
    parser.add_argument(
        "--no-transactions", dest="transactions", action="store_false", help="it must then fail"
    )
    options, began = vars(parser.parse_args()), time.monotonic()
    if not options["teacher"] and set(options["kinds"]) <= set(OF_TEACHERS):
        parser.error("these kinds of fault need --teacher")
    folder = Path(tempfile.mkdtemp(prefix="stream-nb-faults-"))
    print(f"logs are in {folder}", flush=True)
    with LocalCluster() as cluster:
        problems = fault_run(cluster, folder, **options)
    del options["kinds"]  # which the run has counted
    outcome = f"FAILED: {'; '.join(problems)}" if problems else "nothing lost, nothing doubled"
    print(f"{outcome} ({time.monotonic() - began:.0f} s, {options})")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
