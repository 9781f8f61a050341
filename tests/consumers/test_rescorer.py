import json
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count
from unittest.mock import patch

import pytest
from kafka import KafkaAdminClient

from consumers.brokers.base import BrokerError, Outgoing, TopicSpec
from consumers.rescorer import HEADER
from consumers.scorer import BatchSize
from consumers.times import now_ms
from tests.consumers.brokers.support import until
from tests.consumers.replay.history import mark

EXAMPLES = [{"text": "good tea", "label": "up"}, {"text": "bad seat", "label": "down"}]


def messages(*ids):
    return [{"id": id, "text": "good"} for id in ids]


def answers(pipeline):
    return Counter((label["id"], label["label"]) for label in pipeline.read("labels"))


def rescored(pipeline, ids):
    found = answers(pipeline)
    return [found[id, "up"] for id in ids]


def rescore(pipeline, *flags, since="1h", code=0):
    return " ".join(pipeline.command("rescore", "--since", since, *flags, code=code).stderr.split())


def score_untrained(pipeline, ids):
    """So that only a rescore's labels are `up`. It will take two messages at a time."""
    pipeline.score(*messages(*ids))
    pipeline.learn(*EXAMPLES)
    pipeline.configure(scorer={"batch_size": 2})


@contextmanager
def after_the_first_batch(action):
    def next_size(sizes, model, original=BatchSize.next, calls=count()):  # noqa: B008
        if next(calls) == 1:
            action()
        return original(sizes, model)

    with patch.object(BatchSize, "next", next_size):
        yield


def kill(*_):
    raise BrokerError("killed")


def stop_a_rescore(pipeline):
    with after_the_first_batch(kill):
        rescore(pipeline, code=1)


def test_rescore_labels_what_the_scorers_have_passed_since_a_time(anywhere):
    routed = f"{anywhere.settings.prefix}.all"
    anywhere.configure(output={"routes": {"*": routed}})
    anywhere.send("messages", messages("ancient"), timestamps_ms=[now_ms() - 7_200_000])
    anywhere.score(*messages("a", "b"), b"")
    anywhere.learn(*EXAMPLES)
    anywhere.send("messages", messages("unscored"))
    copies = anywhere.broker.ends(routed)
    assert "wrote 2 new labels" in anywhere.command("rescore", "--since", "1h").stderr
    assert anywhere.broker.ends(routed) == copies and anywhere.reasons() == ["empty"]
    anywhere.score()
    first, second = ["ancient", "a", "b"], ["a", "b", "unscored"]
    assert answers(anywhere) == {(id, None): 1 for id in first} | {(id, "up"): 1 for id in second}


@pytest.mark.parametrize(("flags", "first_twice"), [([], False), (["--restart"], True)])
def test_a_rescore_that_was_stopped_goes_on(pipeline, flags, first_twice):
    score_untrained(pipeline, "abcde")
    stop_a_rescore(pipeline)
    rescore(pipeline, *flags)
    assert rescored(pipeline, "abcde") == [1 + first_twice] * 2 + [1] * 3
    assert "wrote 5 new" in rescore(pipeline)
    numbers = {dict(r.headers or ()).get(HEADER) for r in pipeline.records("labels")}
    assert numbers == {None, b"1", b"2", *[b"3"] * first_twice}


@pytest.mark.parametrize(("since", "times"), [("1h", 1), ("2h", 2)])
def test_a_rescore_is_not_over_until_it_has_said_so(pipeline, since, times):
    score_untrained(pipeline, "abc")
    with patch("stream_nb.terminal.note", kill):
        rescore(pipeline, code=1)
    assert "wrote 3 new" in rescore(pipeline, since=since)
    assert rescored(pipeline, "abc") == [times] * 3


def test_a_stopped_rescore_does_not_stand_in_for_one_since_another_time(pipeline):
    pipeline.send("messages", messages("old"), timestamps_ms=[now_ms() - 7_200_000])
    score_untrained(pipeline, "abc")
    stop_a_rescore(pipeline)
    assert "--since 1h" in rescore(pipeline, since="3h", code=1)
    rescore(pipeline, "--restart", since="3h")
    assert rescored(pipeline, ["old", *"abc"]) == [1, 2, 2, 1]


def test_a_checkpoint_of_format_1_is_taken_up(pipeline):
    score_untrained(pipeline, "abc")
    topic, checkpoints = pipeline.topics.messages, f"{pipeline.topics.labels}.rescores"
    place = {"topic": topic, "topic_id": pipeline.broker.topic_id(topic)}
    stored = {"format": 1, "number": 7, "since": "1h", "labelled": 1, "reported": False}
    stored |= {"done": place | {"offsets": {"0": 1}}, "end": place | {"offsets": {"0": 2}}}
    pipeline.broker.ensure_topics([TopicSpec(checkpoints, 1, permanent=True)])
    with closing(pipeline.broker.writer()) as writer:
        writer.commit([Outgoing(checkpoints, [json.dumps(stored).encode()])])
    assert "wrote 2 new labels" in rescore(pipeline)
    assert rescored(pipeline, "abc") == [0, 1, 0]


def test_a_second_rescore_takes_over_the_same_work(anywhere):
    score_untrained(anywhere, "abcde")
    with after_the_first_batch(lambda: rescore(anywhere)):
        assert "another rescore has taken over" in rescore(anywhere, code=1)
    assert rescored(anywhere, "abcde") == [1] * 5


def test_a_rescore_that_is_refused_does_not_stop_one_that_runs(pipeline):
    score_untrained(pipeline, "abcde")
    with after_the_first_batch(lambda: rescore(pipeline, since="2h", code=1)):
        rescore(pipeline)
    assert rescored(pipeline, "abcde") == [1] * 5


@pytest.mark.parametrize("loss", ["compacted", "made again"])
def test_a_rescore_whose_messages_have_gone_holds_up_no_later_one(pipeline, loss):
    score_untrained(pipeline, "abcde")
    stop_a_rescore(pipeline)
    if loss == "compacted":
        mark()
        pipeline.command("compact", "--keep", "0", "--yes")
        pipeline.learn()
        rescore(pipeline)
    else:
        pipeline.broker.delete_topic(pipeline.topics.messages)
    pipeline.score(*messages(*"fghijk"))
    rescore(pipeline)
    assert rescored(pipeline, "fghijk") == [2] * 6


def test_a_rescore_passes_over_what_is_deleted_ahead_of_it(pipeline):
    score_untrained(pipeline, "abcde")
    with after_the_first_batch(
        lambda: pipeline.broker.delete_before((pipeline.topics.messages, 0), 4)
    ):
        assert "deleted before they were read" in rescore(pipeline)
    assert rescored(pipeline, "abcde") == [1, 1, 0, 0, 1]


@pytest.mark.parametrize("backend", ["embedded", "confluent"], indirect=True)
def test_an_erased_message_is_not_labelled_again(anywhere):
    score_untrained(anywhere, "abc")
    anywhere.command("erase", "b", "--yes")
    anywhere.learn()
    anywhere.score(*messages("b"))
    assert "wrote 2 new" in rescore(anywhere)


@pytest.mark.parametrize("client", ["confluent"])
def test_partitions_that_are_empty_or_added_are_no_part_of_a_rescore(on_kafka):
    topic, ids = on_kafka.topics.messages, list(map(str, range(20)))
    on_kafka.send("messages", messages(*"abcde"), keys=[b"one partition"] * 5)
    score_untrained(on_kafka, "f")
    stop_a_rescore(on_kafka)
    with closing(KafkaAdminClient(bootstrap_servers=on_kafka.settings.broker)) as admin:
        admin.create_partitions({topic: 4})
    until(lambda: len(on_kafka.broker.ends(topic)) == 4)
    on_kafka.send("messages", messages(*ids), keys=list(map(str.encode, ids)))
    rescore(on_kafka)
    assert rescored(on_kafka, [*"abcdef", *ids]) == [1] * 6 + [0] * 20


def test_rescore_needs_a_model_and_labels_to_replace(pipeline):
    assert "two classes" in pipeline.command("rescore", "--since", "1h", code=1).stderr
    pipeline.learn(*EXAMPLES)
    assert "no scorer" in pipeline.command("rescore", "--since", "1h", code=1).stderr
