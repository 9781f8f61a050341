from kafka import KafkaAdminClient

from consumers.brokers.access import least_acls
from consumers.brokers.checking import check
from consumers.brokers.settings import KafkaSettings
from tests.consumers.brokers.support import names_for
from tests.kafka.server import free_ports

SETTINGS = KafkaSettings()


def problems(*arguments):
    return [finding.text for finding in check(*arguments) if not finding.ok]


def test_a_new_pipeline_passes_and_nothing_is_created(rig):
    names = names_for(rig.prefix)
    assert problems(rig.address, rig.client, SETTINGS, names) == []
    assert not any(rig.broker.ends(topic) for topic in names.topics.values())


def test_unfit_topics_are_problems(kafka_address, prefix):
    small = {"retention.ms": "-1", "max.message.bytes": "5000"}
    with KafkaAdminClient(bootstrap_servers=kafka_address) as admin:
        admin.create_topics(
            {f"{prefix}.journal": {}, f"{prefix}.snapshots": {"configs": small}},
            wait_for_metadata=True,
        )
    journal, snapshots = problems(kafka_address, None, SETTINGS, names_for(prefix))
    assert "retention.ms=-1" in journal
    assert "max.message.bytes" in snapshots


def test_an_unusable_broker_is_a_problem(tmp_path):
    (tmp_path / "file").touch()
    assert problems(str(tmp_path / "file"), None, SETTINGS, names_for("p"))
    address, brief = f"127.0.0.1:{free_ports(1)[0]}", KafkaSettings(connect_timeout_s=0.5)
    assert "cannot reach" in problems(address, None, brief, names_for("p"))[0]


def test_acls_read_as_a_request():
    lines = [str(acl) for acl in least_acls(names_for("p"), ["scorer"])]
    assert "Describe on topic p.feedback" in lines
    assert "Write on transactional id p-*" in lines
    assert "Read on topic p.feedback" in map(str, least_acls(names_for("p"), ["learner", "scorer"]))
