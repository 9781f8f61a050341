"""The least access that the pipeline needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

Role = Literal["learner", "scorer"]
Resource = Literal["Topic", "Group", "TransactionalId"]

ROLES: tuple[Role, ...] = ("learner", "scorer")
PERMANENT = ("journal", "snapshots")

# Kafka grants Describe with any of Read, Write and Delete.
_TOPIC_OPERATIONS = {
    "learner": {
        "messages": ("Read",),
        "feedback": ("Read",),
        "dead_letters": ("Write",),
        "journal": ("Read", "Write", "DescribeConfigs"),
        "snapshots": ("Read", "Write", "Delete", "DescribeConfigs"),
    },
    "scorer": {
        "messages": ("Read",),
        "feedback": ("Describe",),
        "labels": ("Write",),
        "dead_letters": ("Write",),
        "journal": ("Read", "DescribeConfigs"),
        "snapshots": ("Read", "DescribeConfigs"),
    },
}


class Names(NamedTuple):
    topics: Mapping[str, str]  # messages, feedback, labels, dead_letters, journal and snapshots
    group: str
    learner_id: str
    scorer_id_prefix: str


class Acl(NamedTuple):
    resource: Resource
    name: str
    operations: tuple[str, ...]
    prefixed: bool = False

    @property
    def subject(self) -> str:
        kind = "transactional id" if self.resource == "TransactionalId" else self.resource.lower()
        return f"{kind} {self.name}{'*' if self.prefixed else ''}"

    def __str__(self) -> str:
        return f"{', '.join(self.operations)} on {self.subject}"


class Finding(NamedTuple):
    ok: bool
    text: str


def least_acls(names: Names, roles: Iterable[Role] = ROLES) -> list[Acl]:
    """What one principal needs to run these roles on topics that already exist."""
    operations: dict[str, dict[str, None]] = defaultdict(dict)
    others = []
    for role in roles:
        for topic, needed in _TOPIC_OPERATIONS[role].items():
            operations[names.topics[topic]] |= dict.fromkeys(needed)
        if role == "learner":
            others.append(Acl("TransactionalId", names.learner_id, ("Write",)))
        else:
            others.append(Acl("TransactionalId", names.scorer_id_prefix, ("Write",), prefixed=True))
            others.append(Acl("Group", names.group, ("Read",)))
    for found in operations.values():
        if found.keys() & {"Read", "Write"}:
            found.pop("Describe", None)
    return [Acl("Topic", name, tuple(found)) for name, found in operations.items()] + others
