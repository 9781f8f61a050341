"""The fault run: `python -m tests.faults.run --help`. It starts its own Kafka broker."""

import argparse
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

from consumers.brokers.base import Outgoing
from consumers.brokers.ranges import reached
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline
from tests.faults import verdict, workload
from tests.faults.crew import TIMEOUT_S, Crew
from tests.kafka.server import LocalKafka

_KILLS = ["kill_scorer", "kill_learner_and_delete_cache", "kill_scorer", "kill_learner"]
_OTHERS = [
    "scorer_joins_and_another_leaves",
    "freeze_scorer_and_learner",
    "second_learner",
    "second_learner_while_the_first_is_frozen",
    "restart_broker",
]
_SLICES = 10  # of each fault's share of the traffic
_TIMEOUTS = ["session_timeout_s", "transaction_timeout_s", "writer_transaction_timeout_s"]


def fault_run(kafka, folder, *, messages, feedback, kills, client, seed, transactions=True):
    """Returns the problems found, which should be none."""
    rng, load = random.Random(seed), workload.make(messages, feedback, seed)
    faults = (_KILLS * kills)[:kills] + _OTHERS * (1 + kills // 25)
    rng.shuffle(faults)
    with Pipeline(
        kafka.address,
        client,
        f"faults-{uuid.uuid4().hex[:8]}",
        folder,
        topics={"partitions": 6},
        kafka=dict.fromkeys(_TIMEOUTS, TIMEOUT_S),
        scorer={"batch_size": 200},
        learner={"batch_size": 200, "snapshot_every_entries": feedback // 10},
    ) as pipeline:
        pipeline.broker.ensure_topics(pipeline.topics.specs())
        crew = Crew(
            pipeline, kafka, "consumers" if transactions else "tests.faults.untransacted", rng
        )
        send = partial(_send, pipeline, load, len(faults) * _SLICES)
        for number, fault in enumerate(faults):
            print(f"{number + 1}/{len(faults)} {fault}", flush=True)
            if fault not in ("kill_scorer", "kill_learner") or rng.random() < 0.8:
                crew.all_started()  # otherwise the victim may be just starting
            slices = range(number * _SLICES, (number + 1) * _SLICES)
            moment = rng.randrange(2, _SLICES)
            send(slices[:moment])
            _await_a_bad_moment(pipeline, "journal" if "learner" in fault else "labels", rng)
            for _ in getattr(crew, fault)():
                send(slices[moment:])
            crew.check_alive()
        crew.all_started()
        until(lambda: crew.check_alive() or _is_idle(pipeline), 300)
        for process in crew.everyone:
            process.terminate()
        for process in crew.everyone:
            assert process.wait(60) == 0, process.log
        print(f"{dict(Counter(faults))}; model version {pipeline.state().version}")
        return verdict.problems(pipeline, load)


def _send(pipeline, load, total, slices):
    def part(values, at):
        return values[at * len(values) // total : (at + 1) * len(values) // total]

    topics = {pipeline.topics.messages: load.messages, pipeline.topics.feedback: load.feedback}
    with closing(pipeline.broker.writer()) as writer:
        for at in slices:
            time.sleep(0.03)  # a stream, so that the consumers are at work when a fault comes
            writer.commit([Outgoing(topic, part(values, at)) for topic, values in topics.items()])


def _await_a_bad_moment(pipeline, role, rng):
    """Mostly the one when records have just been written, and are not yet committed."""
    ends = partial(pipeline.broker.ends, pipeline.topics.by_role[role])
    deadline = time.monotonic() + rng.uniform(0, 0.5)
    while time.monotonic() < deadline and ends() == ends(stable=True):
        pass


def _is_idle(pipeline):
    broker, topics = pipeline.broker, pipeline.topics
    scored = broker.committed(pipeline.settings.scorer.group, topics.messages)
    if not reached(scored, broker.ends(topics.messages)):
        return False
    progress = pipeline.state().progress
    return reached(progress.positions, broker.ends(topics.feedback)) and not progress.waiting


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=200_000)
    parser.add_argument("--feedback", type=int, default=20_000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--client", choices=["kafka-python", "confluent"], default="confluent")
    parser.add_argument("--seed", type=int, default=1, help="of the traffic and the faults' order")
    parser.add_argument(
        "--no-transactions",
        dest="transactions",
        action="store_false",
        help="in scorers; it must fail",
    )
    options, began = vars(parser.parse_args()), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="stream-nb-faults-"))
    print(f"logs are in {folder}")
    with LocalKafka() as kafka:
        problems = fault_run(kafka, folder, **options)
    outcome = f"FAILED: {'; '.join(problems)}" if problems else "nothing lost, nothing doubled"
    print(f"{outcome} ({time.monotonic() - began:.0f} s, {options})")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
