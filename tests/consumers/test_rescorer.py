from collections import Counter

import pytest

from consumers.brokers.base import BrokerError
from consumers.scorer import Output
from consumers.times import now_ms

EXAMPLES = [{"text": "good tea", "label": "up"}, {"text": "bad seat", "label": "down"}]


def messages(*ids):
    return [{"id": id, "text": "good"} for id in ids]


def answers(pipeline):
    return Counter((label["id"], label["label"]) for label in pipeline.read("labels"))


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
def test_a_rescore_that_was_stopped_goes_on(pipeline, monkeypatch, flags, first_twice):
    def until_c(output, records, state, of=Output.of):
        if b'"c"' in records[0].value:
            raise BrokerError("killed")
        return of(output, records, state)

    pipeline.configure(scorer={"batch_size": 2})
    pipeline.score(*messages(*"abcde"))
    pipeline.learn(*EXAMPLES)
    with monkeypatch.context() as patch:
        patch.setattr(Output, "of", until_c)
        pipeline.command("rescore", "--since", "1h", code=1)
    pipeline.command("rescore", "--since", "1h", *flags)
    counts = [answers(pipeline)[id, "up"] for id in "abcde"]
    assert counts == [1 + first_twice] * 2 + [1] * 3
    assert "wrote 5 new" in pipeline.command("rescore", "--since", "1h").stderr


def test_rescore_needs_a_model_and_labels_to_replace(pipeline):
    assert "two classes" in pipeline.command("rescore", "--since", "1h", code=1).stderr
    pipeline.learn(*EXAMPLES)
    assert "no scorer" in pipeline.command("rescore", "--since", "1h", code=1).stderr
