import pandas
import polars
import pytest

from stream_nb import TextClassifier
from stream_nb.content import join_fields
from tests.stream_nb.support import counts_of, trained

FIELDS = {"on": ["subject", "body"], "facts": ["tier", "user.langs"]}
TICKETS = [
    {"id": 1, "subject": "Not", "body": "good", "tier": 1, "user": {"langs": ["en", "fr"]}},
    {"id": 2, "subject": None, "body": "thanks", "tier": None, "user": {"langs": []}},
]
MEANT = [
    (join_fields(["Not", "good"], {"tier": 1, "user.langs": ["en", "fr"]}), "a"),
    (join_fields(["", "thanks"]), "b"),
]


@pytest.mark.parametrize("table", [list, pandas.DataFrame, polars.DataFrame])
def test_dicts_and_dataframes_give_the_same_messages(table):
    clf = TextClassifier(**FIELDS)
    clf.learn_many(table(TICKETS), ["a", "b"])
    assert counts_of(clf) == counts_of(trained(MEANT))
    assert list(clf.predict_many(table(TICKETS))) == ["a", "b"]
    assert clf.predict_proba_one(pandas.DataFrame(TICKETS).iloc[1]) == clf.predict_proba_one(
        TICKETS[1]
    )
    assert clf.unlearn_one(TICKETS[0], "a") and clf.classes == ["b"]


def test_a_saved_model_and_a_clone_remember_the_fields(tmp_path):
    clf = TextClassifier(**FIELDS)
    clf.learn_many(TICKETS, ["a", "b"])
    clf.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    assert loaded.predict_proba_one(TICKETS[0]) == clf.predict_proba_one(TICKETS[0])
    assert {"on": loaded.clone().on, "facts": loaded.clone().facts} == FIELDS


def test_one_name_stands_alone_and_the_only_other_field_is_the_text():
    for clf in TextClassifier(on="body", facts="tier"), TextClassifier(facts=["tier"]):
        clf.learn_one({"body": "help", "tier": "gold"}, "a")
        assert {"help", "tier=gold"} <= {
            f.name for f in clf.explain({"body": "help", "tier": "gold"}).features
        }


@pytest.mark.parametrize(
    ("fields", "messages", "error"),
    [
        ({}, pandas.DataFrame(TICKETS), "say which of .*'subject'.*on="),
        ({}, TICKETS, "say which of"),
        ({"on": ["subject", "bdy"]}, pandas.DataFrame(TICKETS), "no column 'bdy'"),
        ({"on": "body", "facts": "teir"}, pandas.DataFrame(TICKETS), "no column 'teir'"),
        ({"on": "subject"}, TICKETS, "text in row 1 is missing"),
    ],
)
def test_a_field_is_never_guessed(fields, messages, error):
    clf = TextClassifier(**fields)
    with pytest.raises((TypeError, ValueError), match=error):
        clf.learn_many(messages, ["a", "b"])
    assert clf.classes == []
