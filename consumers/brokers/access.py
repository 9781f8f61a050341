"""The minimum ACLs that the pipeline needs on Kafka."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

ProcessRole = Literal["learner", "scorer", "teacher", "server"]
Resource = Literal["Topic", "Group", "TransactionalId"]

ROLES: tuple[ProcessRole, ...] = ("learner", "scorer", "teacher", "server")
PERMANENT = ("journal", "snapshots")

# Read, Write and Delete each imply Describe. A writer needs DescribeConfigs to look up the largest
# record that a topic takes.
_WRITE = ("Write", "DescribeConfigs")
_TOPIC_OPERATIONS = {
    "learner": {
        "messages": ("Read",),
        "feedback": ("Read",),
        "labels": ("Read",),
        "dead_letters": _WRITE,
        "journal": ("Read", "Write", "Delete", "DescribeConfigs"),
        "snapshots": ("Read", "Write", "Delete", "DescribeConfigs"),
        "heartbeats": ("Write", "Delete"),
    },
    "scorer": {
        "messages": ("Read",),
        "feedback": ("Describe",),
        "labels": _WRITE,
        "dead_letters": _WRITE,
        "journal": ("Read", "DescribeConfigs"),
        "snapshots": ("Read", "DescribeConfigs"),
        "heartbeats": ("Describe",),
        "deferred": _WRITE,
    },
    "server": {
        "messages": ("Read", *_WRITE),
        "feedback": _WRITE,
        "labels": ("Read",),
        "dead_letters": ("Read",),
        "journal": ("Read", "DescribeConfigs"),
        "snapshots": ("Read", "DescribeConfigs"),
        "heartbeats": ("Describe",),
        "deferred": ("Read",),
        "usage": ("Read",),
    },
}
_TOPIC_OPERATIONS["teacher"] = _TOPIC_OPERATIONS["scorer"] | {
    "messages": ("Describe",),
    "feedback": _WRITE,
    "deferred": ("Read",),
    "usage": ("Read", "Write"),
}


class PipelineNames(NamedTuple):
    """The topics, group and transactional ids that a pipeline uses."""

    topics: Mapping[str, str]  # each topic's name, by its role
    group: str
    learner_id: str
    scorer_id_prefix: str
    routes: Sequence[str] = ()  # the topics that scorers copy messages to
    teacher_group: str | None = None  # given if there is a teacher


class Acl(NamedTuple):
    """The operations needed on one resource, or on every resource whose name has a prefix."""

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


def least_acls(names: PipelineNames, roles: Iterable[ProcessRole] = ROLES) -> list[Acl]:
    """List the ACLs that one principal needs to run these roles on topics that exist."""
    operations: dict[str, dict[str, None]] = defaultdict(dict)
    others, groups = [], dict[str, str]()
    for role in (role for role in roles if role != "teacher" or names.teacher_group):
        for topic, needed in _TOPIC_OPERATIONS[role].items():
            if topic in names.topics:
                operations[names.topics[topic]] |= dict.fromkeys(needed)
        if role == "learner":
            others.append(Acl("TransactionalId", names.learner_id, ("Write",)))
        elif role == "server":
            for group in filter(None, [names.group, names.teacher_group]):
                groups.setdefault(group, "Describe")
        else:
            for route in names.routes:
                operations[route] |= dict.fromkeys(_WRITE)
            others.append(Acl("TransactionalId", names.scorer_id_prefix, ("Write",), prefixed=True))
            groups[names.group if role == "scorer" else str(names.teacher_group)] = "Read"
            if names.teacher_group:
                groups.setdefault(names.teacher_group, "Describe")
    others += [Acl("Group", group, (right,)) for group, right in groups.items()]
    for found in operations.values():
        if found.keys() & {"Read", "Write"}:
            found.pop("Describe", None)
    return [Acl("Topic", name, tuple(found)) for name, found in operations.items()] + [
        *dict.fromkeys(others)
    ]
