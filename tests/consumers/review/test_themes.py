"""A new kind of message is found, and ordinary traffic is not announced."""

import json
import random
from itertools import product

import pytest

from consumers.journal.ledger import Ledger
from consumers.review.themes import find_themes
from tests.consumers.server.support import served

WORDS = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdgklmnprst")]


def text(chance, *own):
    return " ".join([*chance.sample(WORDS[:300], 6), *own])


def ordinary(seed, count):
    """Texts of three classes, each with a few words of its own, which some texts lack."""
    chance = random.Random(seed)
    classes = [chance.randrange(3) for _ in range(count)]
    own = (chance.sample(WORDS[300 + 20 * c : 320 + 20 * c], chance.randrange(4)) for c in classes)
    return [(text(chance, *words), f"class {c}") for words, c in zip(own, classes, strict=True)]


def traffic(seed, **new):
    chance = random.Random(seed)
    messages = [(f"old-{at}", old) for at, (old, _) in enumerate(ordinary(seed, 600))]
    for name, (count, words) in new.items():
        messages += [(f"{name}-{at}", text(chance, words)) for at in range(count)]
    return messages


def kinds(theme):
    return {id.partition("-")[0] for id in theme.ids}


def test_new_kinds_are_found_strongest_first_and_named_by_their_words():
    messages = traffic(1, small=(30, "钱包丢了"), large=(90, "Crypto wallet"))
    large, small = find_themes(ordinary(0, 900), messages)
    assert (kinds(large), kinds(small)) == ({"large"}, {"small"})
    assert set(" ".join(large.words).split()) == {"crypto", "wallet"} and "钱" in small.words
    assert large.count == len(large.ids) > 30


def test_ordinary_traffic_and_copies_of_one_message_announce_nothing():
    copies = [(str(n), f"crypto wallet {n}") for n in range(200)]
    found = [find_themes(ordinary(s, 900), traffic(s + 100) + copies) for s in range(10)]
    assert sum(map(bool, found)) <= 1


@pytest.mark.parametrize("examples", [[], [("a", "up")], [("a", "up"), ("", "down")]])
@pytest.mark.parametrize("messages", [[], [("1", "")], traffic(0)])
def test_too_little_to_go_on_gives_no_theme(examples, messages):
    assert find_themes(examples, messages) == []


def test_the_command_and_the_request_agree_and_leave_out_what_is_erased(anywhere):
    def themes():
        return json.loads(anywhere.command("themes", "--json").stdout)

    assert themes() == []
    anywhere.learn(*({"text": text, "label": label} for text, label in ordinary(0, 900)))
    messages = traffic(1, new=(60, "crypto"), private=(40, "diagnosis"))
    anywhere.send("messages", [{"id": id, "text": text} for id, text in messages])
    assert [theme["words"] for theme in themes()] == [["crypto"], ["diagnosis"]]
    anywhere.command("erase", "--yes", *(id for id, _ in messages if id.startswith("private")))
    anywhere.learn()
    with served(anywhere, learner=False) as http:
        [theme] = http.get("/v1/themes").json()
    assert [theme] == themes() and theme["words"] == ["crypto"]
    assert "crypto" in anywhere.command("themes").stdout


def test_a_later_request_sees_new_messages_without_reading_the_journal_again(pipeline, monkeypatch):
    pipeline.learn(*({"text": text, "label": label} for text, label in ordinary(0, 900)))
    with served(pipeline, learner=False) as http:
        assert http.get("/v1/themes").json() == []
        monkeypatch.setattr(Ledger, "__init__", None)
        messages = traffic(1, new=(60, "crypto"))
        pipeline.send("messages", [{"id": id, "text": text} for id, text in messages])
        assert [theme["words"] for theme in http.get("/v1/themes").json()] == [["crypto"]]
