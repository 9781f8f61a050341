"""The pipeline on a broker with passwords and access rules."""

import pytest

from consumers.brokers.access import Acl, least_acls
from consumers.brokers.base import TopicSpec
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline
from tests.consumers.teacher.stand_in import standing_in
from tests.kafka.secured import PASSWORD


@pytest.fixture
def owner(secured_kafka, client, prefix, tmp_path):
    """A super user, who creates the topics."""
    with Pipeline(secured_kafka.address, client, prefix, tmp_path) as pipeline:
        pipeline.broker.ensure_topics(pipeline.topics.specs())
        pipeline.broker.ensure_topics([TopicSpec(pipeline.topics.heartbeats, 1, permanent=False)])
        yield pipeline


def login(server, user, password=PASSWORD):
    sasl = {"mechanism": "SCRAM-SHA-512", "username": user, "password": password}
    tls = {"enabled": True, "ca_file": str(server.ca_file)}
    return {"broker": server.sasl_tls_address, "kafka": {"sasl": sasl, "tls": tls}}


def test_the_rights_that_check_lists_are_enough_and_no_secret_shows(secured_kafka, owner):
    shown = []

    def run(role, *arguments, code=0):
        done = owner.command(*arguments, code=code, **login(secured_kafka, role))
        shown.extend([done.stdout, done.stderr])
        return done

    assert "stream-nb check" in run("scorer", "scorer", "--until-idle", code=1).stderr
    for role in "learner", "scorer":
        listed = run(role, "check", "--role", role, code=1).stdout.partition("least access")[2]
        acls = least_acls(owner.settings.names, [role])
        assert listed.splitlines()[1:] == [f"  {acl}" for acl in acls]
        secured_kafka.allow(role, acls)
        run(role, "check", "--role", role)

    owner.configure(learner={"snapshots_kept": 1, "snapshot_every_entries": 1, "batch_size": 2})
    owner.send("messages", [{"id": 1, "text": "good"}, {"id": 2, "text": "bad"}, b""])
    owner.send("feedback", [{"id": 1, "label": "up"}, {"id": 2, "label": "down"}, b""])
    for role in "learner", "scorer":
        assert "not authorized" not in run(role, role, "--until-idle").stderr
    assert sorted((r["id"], r["label"]) for r in owner.read("labels")) == [
        ("1", "up"),
        ("2", "down"),
    ]
    assert owner.reasons() == ["empty", "empty"]
    until(lambda: len(owner.records("snapshots")) == 1)
    assert "1 down, 1 up" in run("scorer", "status").stdout

    checkpoints = f"{owner.topics.labels}.rescores"
    owner.broker.ensure_topics([TopicSpec(checkpoints, 1, permanent=True)])
    secured_kafka.allow("scorer", [Acl("Topic", checkpoints, ("Read", "Write", "DescribeConfigs"))])
    assert "wrote 2 new labels" in run("scorer", "rescore", "--since", "1h").stderr

    stored = [repr(owner.records(role)).encode() for role in owner.topics.by_role]
    stored += [file.read_bytes() for file in owner.settings.state_dir.iterdir()]
    assert PASSWORD not in "".join(shown) and PASSWORD.encode() not in b"".join(stored)


def test_the_rights_listed_for_a_teacher_are_enough(secured_kafka, owner):
    with standing_in(lambda text: "up") as server:
        owner.configure(teacher=server.settings | {"classes": {"up": "good", "down": "bad"}})
        teacher = owner.settings.teacher
        owner.broker.ensure_topics(
            [TopicSpec(t, 1, False) for t in (teacher.topic, teacher.usage_topic)]
        )
        owner.send("messages", [b"good"])
        for role, user in ("scorer", "scorer"), ("teacher", "learner"):
            secured_kafka.allow(user, least_acls(owner.settings.names, [role]))
            owner.command(role, "--until-idle", **login(secured_kafka, user))
    assert [record["by"] for record in owner.read("labels") + owner.read("feedback")] == [
        "teacher"
    ] * 2


def test_a_wrong_password_is_one_line_without_the_password(secured_kafka, owner):
    process = owner.spawn("run", **login(secured_kafka, "learner", "not-the-password"))
    assert process.wait(60) == 1
    [line] = process.log.splitlines()
    assert "wrong user name or password" in line and "not-the-password" not in line
