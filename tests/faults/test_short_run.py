from tests.faults.run import fault_run


def test_nothing_is_lost_or_doubled_through_every_kind_of_fault(own_kafka, tmp_path):
    size = {"messages": 8000, "feedback": 1000, "kills": 2}
    assert fault_run(own_kafka, tmp_path, client="kafka-python", seed=1, **size) == []
