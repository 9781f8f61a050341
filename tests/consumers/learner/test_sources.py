"""Feedback that gives its message's source needs no index."""

import json
import sqlite3
from contextlib import closing

from consumers.times import DAY_MS, now_ms


def test_a_message_that_has_left_the_index_is_read_from_the_topic(pipeline):
    long_ago = [now_ms() - 20 * DAY_MS] * 2
    pipeline.send("messages", [{"id": 1, "text": "one"}, b"no id"], timestamps_ms=long_ago)
    pipeline.learn()
    first, second = (record.source for record in pipeline.records("messages"))
    pipeline.learn({"id": 1, "source": first, "label": "a"}, {"id": second, "label": "b"})
    assert pipeline.has_learned(("one", "a"), ("no id", "b"))


def test_with_the_index_off_the_learner_reads_only_the_messages_that_are_labelled(anywhere):
    anywhere.configure(learner={"index": False})
    keys = [b"%d" % n for n in range(30_000)]
    anywhere.send("messages", [{"id": n, "text": f"n{n}"} for n in range(30_000)], keys=keys)
    records = anywhere.records("messages")
    chosen = [json.loads(r.value) | {"source": r.source} for r in records[::-7001] + records[5:7]]
    anywhere.learn(
        *({"id": row["id"], "source": row["source"], "label": "a"} for row in chosen),
        {"id": chosen[0]["id"], "label": "b"},  # a correction needs no source
        {"id": "another", "source": chosen[0]["source"], "label": "a"},
        {"id": "1", "source": f"{anywhere.topics.messages}:0:99999", "label": "a"},
        {"id": "1", "source": f"{anywhere.topics.messages}:77:0", "label": "a"},
        {"id": "1", "label": "a"},
    )
    others = [(row["text"], "a") for row in chosen[1:]]
    assert anywhere.has_learned((chosen[0]["text"], "b"), *others)
    assert anywhere.reasons() == ["message_not_found"] * 3 + ["source_needed"]
    assert anywhere.replayed_model().class_counts == anywhere.classes()
    [cache] = anywhere.settings.state_dir.iterdir()
    with closing(sqlite3.connect(cache)) as db:
        assert db.execute("SELECT count(*) FROM messages").fetchone() == (0,)


def test_an_index_that_is_turned_on_again_takes_in_what_the_topic_holds(pipeline):
    pipeline.configure(learner={"index": False})
    pipeline.send("messages", [{"id": 1, "text": "one"}])
    pipeline.learn({"text": "two", "label": "b"})
    pipeline.configure(learner={"index": True})
    pipeline.learn({"id": 1, "label": "a"})
    assert pipeline.has_learned(("one", "a"), ("two", "b"))
