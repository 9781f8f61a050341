from tests.faults.run import fault_run


def test_nothing_is_lost_or_doubled_through_faults_in_consumers_and_brokers(cluster, tmp_path):
    size = {"faults": 15, "broker_faults": 4, "teacher": 300}
    assert fault_run(cluster, tmp_path, clients=["confluent"], seed=1, **size) == []
