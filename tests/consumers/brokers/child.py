"""A process for tests to freeze and kill: `child.py JOB ADDRESS CLIENT PREFIX`."""

import sys

from consumers.brokers import connect
from consumers.brokers.base import BrokerError, Interrupted, Outgoing, TopicSpec
from consumers.brokers.settings import KafkaSettings

SETTINGS = KafkaSettings(
    session_timeout_s=1, transaction_timeout_s=1.5, writer_transaction_timeout_s=1.5
)


class Stalling(list):
    """Values that announce, and wait for a line of input, when half have been sent."""

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index):
        if index == len(self) // 2 and not hasattr(self, "stalled"):
            self.stalled = True
            stall()
        return super().__getitem__(index)


def stall():
    print("ready", flush=True)
    sys.stdin.readline()


def write(broker, prefix):
    values = Stalling([b"stalled".ljust(300_000)] * 6)
    broker.writer(f"{prefix}.writer").commit([Outgoing(f"{prefix}.out", values)])


def write_patiently(_, prefix):
    """Its transaction cannot become overdue."""
    write(connect(address, client or None), prefix)


def copy_one_batch(broker, prefix):
    member = broker.member(f"{prefix}.group", f"{prefix}.in", f"{prefix}.child", {})
    while not (records := member.poll(0.1, 100)):
        pass
    stall()
    member.commit([Outgoing(f"{prefix}.out", [record.value for record in records])])


def copy(broker, prefix, name):
    while True:
        try:
            member = broker.member(f"{prefix}.group", f"{prefix}.in", f"{prefix}.{name}", {})
        except Interrupted:
            continue
        try:
            while True:
                if records := member.poll(0.1, 10):
                    member.commit([Outgoing(f"{prefix}.out", [r.value for r in records])])
        except Interrupted:
            member.close()


def create_and_write(broker, prefix):
    stall()
    broker.ensure_topics([TopicSpec(f"{prefix}.out", 1, False)])
    broker.writer().commit([Outgoing(f"{prefix}.out", [b"x"])])


if __name__ == "__main__":
    job, address, client, prefix, *rest = sys.argv[1:]
    try:
        globals()[job](connect(address, client or None, SETTINGS), prefix, *rest)
        print("committed")
    except BrokerError as error:
        print("Interrupted" if isinstance(error, Interrupted) else type(error).__name__)
