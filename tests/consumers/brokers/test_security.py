"""TLS, SASL and access rules, on a broker that enforces them."""

import logging
import ssl

import pytest
from kafka import KafkaAdminClient

from consumers.brokers import connect
from consumers.brokers.access import Acl, PipelineNames, least_acls
from consumers.brokers.base import BrokerError, Outgoing, TopicSpec
from consumers.brokers.checking import check
from consumers.brokers.settings import KafkaSettings
from stream_nb.errors import SettingsError
from tests.consumers.brokers.support import Rig, lasting_error, round_trip, take, until, values
from tests.kafka.secured import KEY_PASSWORD, PASSWORD

PERMANENT = ("journal", "snapshots")


def login(user, mechanism="SCRAM-SHA-256", password=PASSWORD, **more):
    sasl = {"mechanism": mechanism, "username": user, "password": password}
    return KafkaSettings(sasl=sasl, session_timeout_s=2, **more)


def mutual_tls(server, **changes):
    files = {"certificate_file": server.certificate_file, "key_file": server.key_file}
    tls = {"enabled": True, "ca_file": server.ca_file, "key_password": KEY_PASSWORD, **files}
    return KafkaSettings(tls=tls | changes)


def problems(findings):
    return [finding.text for finding in findings if not finding.ok]


@pytest.fixture
def names(secured_kafka, prefix):
    """The pipeline's names, with topics that someone else has created."""
    roles = ("messages", "feedback", "labels", "dead_letters", "heartbeats", *PERMANENT)
    with Rig(secured_kafka.address, "kafka-python", prefix) as owner:
        topics = {role: owner.topic(role, permanent=role in PERMANENT) for role in roles}
        for role in ("messages", "feedback"):
            owner.send(topics[role], [role.encode()])
    return PipelineNames(topics, f"{prefix}.group", f"{prefix}.learner", f"{prefix}.scorer-")


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_over_tls(secured_kafka, client, prefix, mechanism):
    settings = login("scorer", mechanism, tls={"enabled": True, "ca_file": secured_kafka.ca_file})
    address = secured_kafka.sasl_tls_address
    assert round_trip(secured_kafka, "scorer", address, client, prefix, settings) == [b"x"]


def test_a_client_certificate(secured_kafka, client, prefix):
    address, settings = secured_kafka.mutual_tls_address, mutual_tls(secured_kafka)
    assert round_trip(secured_kafka, "CN=client", address, client, prefix, settings) == [b"x"]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_named_and_not_shown(secured_kafka, client, mechanism, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    settings = login("scorer", mechanism, "hunter2")
    message = lasting_error(lambda: connect(secured_kafka.sasl_address, client, settings))
    assert "wrong user name or password" in message
    assert "hunter2" not in message + caplog.text
    assert capfd.readouterr().err == ""


def test_a_private_ca_is_accepted_where_python_is_strict(
    secured_kafka, client, prefix, monkeypatch
):
    def as_in_python_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    test_a_client_certificate(secured_kafka, client, prefix)


def test_tls_failures_are_named(secured_kafka, client):
    address, good = secured_kafka.mutual_tls_address, mutual_tls(secured_kafka)
    unknown_authority = mutual_tls(secured_kafka, ca_file=None)
    assert "certificate" in lasting_error(lambda: connect(address, client, unknown_authority))
    other_name = address.replace("127.0.0.1", "localhost")
    assert "mismatch" in lasting_error(lambda: connect(other_name, client, good))
    anonymous = KafkaSettings(tls={"enabled": True, "ca_file": secured_kafka.ca_file})
    assert "TLS" in lasting_error(lambda: connect(address, client, anonymous))
    with pytest.raises(SettingsError, match="key_password"):
        connect(address, client, mutual_tls(secured_kafka, key_password="wrong"))


@pytest.mark.parametrize("listener", ["sasl_address", "mutual_tls_address"])
def test_a_plain_connection_to_a_secured_listener_gets_a_hint(secured_kafka, listener):
    with pytest.raises(BrokerError, match="TLS and SASL settings"):
        connect(getattr(secured_kafka, listener), None, KafkaSettings(connect_timeout_s=1))


def test_the_least_acls_suffice(secured_kafka, client, prefix, names):
    address, topics = secured_kafka.sasl_address, names.topics
    for role in ("learner", "scorer"):
        secured_kafka.allow(role, least_acls(names, [role]))
        assert problems(check(address, client, login(role), names, [role])) == []

    def specs(roles):
        return [TopicSpec(topics[role], 1, role in PERMANENT) for role in roles]

    with Rig(address, client, prefix, login("learner")) as learner:
        learner.broker.ensure_topics(specs(topics.keys() - {"labels"}))
        writer = learner.writer("learner")
        writer.commit(
            [Outgoing(topics[role], [b"a", b"b"]) for role in (*PERMANENT, "dead_letters")]
        )
        for role in ("messages", "feedback", *PERMANENT):
            assert learner.read(topics[role])
            assert learner.broker.offsets_at(topics[role], 0) == {(topics[role], 0): 0}
        learner.broker.delete_before((topics["snapshots"], 0), 1)
        idle = learner.reader(learner.broker.ends(topics["feedback"]))
        assert idle.poll(1.5, 1) == []  # long enough to have looked for a group

        assert problems(check(address, client, login("learner"), names, ["learner"])) == []
        writer.commit([Outgoing(topics["journal"], [b"the check fenced nobody"])])

    with Rig(address, client, prefix, login("scorer")) as scorer:
        scorer.broker.ensure_topics(specs(topics))
        assert values(scorer.read(topics["snapshots"])) == [b"b"]
        assert len(scorer.read(topics["journal"])) == 3
        for role in ("feedback", "labels"):
            assert scorer.broker.starts(topics[role]) and scorer.broker.ends(topics[role])
        member = scorer.member(topics["messages"], "scorer-1f2e")
        until(lambda: member.poll(0.1, 5))
        member.commit([Outgoing(topics[role], [b"x"]) for role in ("labels", "dead_letters")])
        assert scorer.is_done(topics["messages"])

    with KafkaAdminClient(bootstrap_servers=secured_kafka.address) as admin:
        groups = [group["group_id"] for group in admin.list_groups()]
    assert [group for group in groups if not group.startswith("test-")] == []


def test_missing_rights_are_named(secured_kafka, client, prefix, names):
    messages, labels = names.topics["messages"], names.topics["labels"]
    journal = names.topics["journal"]
    with Rig(secured_kafka.sasl_address, client, prefix, login("stranger")) as rig:

        def refused(action):
            return "not authorized" in lasting_error(action)

        assert refused(lambda: rig.broker.ends(messages))
        assert refused(lambda: rig.writer("learner"))
        secured_kafka.allow(
            "stranger",
            [
                Acl("Topic", prefix, ("Describe",), prefixed=True),
                Acl("TransactionalId", prefix, ("Write",), prefixed=True),
            ],
        )
        assert refused(lambda: rig.topic("new"))
        assert refused(lambda: rig.topic("journal", permanent=True))
        assert refused(lambda: take(rig.reader({(messages, 0): 0}), 1))
        assert refused(lambda: rig.send(labels, [b"x"]))
        assert refused(lambda: rig.writer("learner").commit([Outgoing(journal, [b"x"])]))
        assert refused(lambda: rig.broker.delete_before((messages, 0), 1))
        assert refused(lambda: rig.member(messages))
        secured_kafka.allow("stranger", [Acl("Group", rig.group, ("Describe",))])
        assert refused(lambda: take(rig.member(messages), 1))


def test_check_names_each_missing_right(secured_kafka, prefix, names):
    def found():
        return problems(check(secured_kafka.sasl_address, None, login("stranger"), names))

    acls = least_acls(names)
    assert len(found()) == len(acls)
    secured_kafka.allow("stranger", [acl._replace(operations=("Describe",)) for acl in acls])
    assert found() == [f"{acl.subject} lacks {', '.join(acl.operations)}" for acl in acls]
