"""The rule that chooses columns, as tables, JSON files and topics all follow it."""

import json

import pandas as pd
import pytest

from stream_nb.content import join_fields
from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.records.messages import read_message, read_messages
from stream_nb.inputs.settings import FileOptions, InputSettings
from stream_nb.settings import ModelSettings
from tests.stream_nb.inputs.files.support import read

WORDS = [f"the parcel came on day {day}" for day in range(6)]
OTHER_WORDS = [f"about order number {number}" for number in range(6)]
LABELS = ["a", "b"] * 3
LABEL_NAMES = ["a long rant", "words of praise"] * 3


@pytest.fixture(params=["csv", "jsonl"])
def table(request, tmp_path):
    def write(**columns):
        path, frame = tmp_path / f"in.{request.param}", pd.DataFrame(columns)
        if request.param == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=True)
        return path

    return write


def contents(path, kind="examples", **options):
    return [row.content for row in read(path, kind, **options)]


@pytest.mark.parametrize(
    "others",
    [
        {"label_text": LABEL_NAMES},
        {"Email": [f"user{number}@example.org" for number in range(6)]},
        {"Subject": OTHER_WORDS},
        {"author_flair_text": OTHER_WORDS},
    ],
)
def test_the_one_column_that_fits_is_taken(table, others):
    assert contents(table(**others, Description=WORDS, label=LABELS)) == WORDS


def test_our_own_names_come_before_any_other(table):
    path = table(body=OTHER_WORDS, text=WORDS, category=LABEL_NAMES, label=LABELS)
    assert [row[1:3] for row in read(path)] == list(zip(WORDS, LABELS, strict=True))


def test_several_that_fit_are_shown_with_a_sample_of_each(table):
    with pytest.raises(
        BadFile, match=r"'body' \('the parcel.*'comment' \('about order.*--text-col"
    ):
        read(table(body=WORDS, comment=OTHER_WORDS, label=LABELS))
    path = table(Tweet=WORDS, Target=LABEL_NAMES, Stance=LABELS)
    with pytest.raises(BadFile, match=r"'Target' \('a long rant'\) or 'Stance' \('a'\)"):
        read(path)
    assert [row.label for row in read(path, label_column="stance")] == LABELS
    assert contents(path, "messages") == WORDS


@pytest.mark.parametrize("copy", ["label_text", "category_text", "description"])
def test_a_copy_of_the_label_is_never_the_text(table, copy):
    with pytest.raises(BadFile, match="'query'"):
        read(table(query=WORDS, category=LABELS, **{copy: LABEL_NAMES}))


@pytest.mark.parametrize("options", [{"text_column": "label"}, {"fact_columns": ("label",)}])
def test_the_label_itself_cannot_be_learned(table, options):
    with pytest.raises(BadFile, match="'label' is the label"):
        read(table(text=WORDS, label=LABELS), **options)


@pytest.mark.parametrize(
    "record",
    [
        {"id": "7", "subject": "hello", "body": "hi"},
        {"TweetId": 7, "OriginalTweet": "hi"},
        {"message_id": "7", "text": "hi"},
        {"schema": {}, "payload": {"ID": 7, "Content": "hi"}},
    ],
)
def test_a_topic_reads_a_record_as_a_file_does(tmp_path, record):
    value = json.dumps(record).encode()
    (tmp_path / "in.jsonl").write_bytes(value)
    [row] = read(tmp_path / "in.jsonl", "messages")
    assert read_message(value) == row[:2] == ("7", "hi")
    assert read_messages([value]) == (["7"], ["hi"], {})


@pytest.mark.parametrize("other", ["comment", "body", "full_text"])
def test_only_our_own_key_stands_in_for_a_path(table, other):
    settings = InputSettings(text_path="ticket.bdy")
    with pytest.raises(BadRecord, match=r"ticket\.bdy") as caught:
        read_message(json.dumps({"ticket": {"body": "hi"}, other: "x"}).encode(), settings)
    assert caught.value.reason == "no_text"
    with pytest.raises(BadFile, match=r"ticket\.bdy"):
        read(table(**{other: WORDS}), "messages", input=settings)
    assert contents(table(text=WORDS), "messages", input=settings) == WORDS


def test_nothing_stands_in_for_a_flag(table):
    with pytest.raises(BadFile, match="'words'"):
        read(table(text=WORDS), "messages", text_column="words")


def test_a_labellers_comment_is_not_the_message():
    assert read_feedback(b'{"id": 1, "label": "a", "comment": "surely a"}').content is None
    assert read_feedback(b'{"id": 1, "label": "a", "body": "hi"}').content == "hi"
    assert read_feedback(b'{"Sentiment": "a", "comment": "hi"}')[1:3] == ("a", "hi")


TICKETS = {"Subject": OTHER_WORDS, "Body": WORDS, "Tier": ["Gold", 7] * 3, "label": LABELS}
JOINED = [
    join_fields([subject, body], {"tier": tier})
    for subject, body, tier, _ in zip(*TICKETS.values(), strict=True)
]
FIELDS = InputSettings(text_path=["subject", "body"], facts=["tier"])
MODEL = ModelSettings.of(**FIELDS.model_overrides())


@pytest.mark.parametrize("kind", ["messages", "examples", "feedback"])
@pytest.mark.parametrize(
    "options",
    [
        {"text_column": ("subject", "body"), "fact_columns": ("tier",)},
        {"input": FIELDS},
        {"model": MODEL},
        {"model": MODEL, "fact_columns": ("TIER",)},
    ],
    ids=["flags", "settings", "remembered", "spelled as remembered"],
)
def test_files_give_several_fields_and_facts(table, kind, options):
    assert contents(table(**TICKETS), kind, **options) == JOINED


@pytest.mark.parametrize("settings", [FIELDS, InputSettings().for_model(MODEL)])
def test_topics_give_several_fields_and_facts(settings):
    value = json.dumps({name: cells[0] for name, cells in TICKETS.items()}).encode()
    assert read_message(value, settings).content == JOINED[0]
    assert read_messages([value], settings)[1] == JOINED[:1]
    assert read_feedback(value, settings).content == JOINED[0]
    assert read_message(b'{"body": "hi"}', settings).content == join_fields(["", "hi"])


def test_the_users_fields_come_before_the_models(table):
    options = {"model": MODEL, "text_column": "body"}
    assert contents(table(**TICKETS), **options)[0] == (WORDS[0], "tier=gold")


def test_input_without_the_remembered_fields_is_read_as_usual(table):
    assert contents(table(tweet=WORDS), "messages", model=MODEL) == WORDS


def test_a_model_remembers_names_and_not_positions():
    options = FileOptions(text_column=("2", "3"), fact_columns=("tier",))
    assert options.model_overrides() == {"facts": ("tier",)}


def test_feedback_whose_fields_are_all_empty_goes_by_its_id():
    value = b'{"id": 1, "label": "a", "subject": "", "body": "", "tier": "gold"}'
    assert read_feedback(value, FIELDS)[:3] == ("1", "a", None)


def test_even_a_column_called_text_is_refused_if_it_only_spells_out_the_label(table):
    path = table(text=["rant", "praise"] * 3, query=WORDS, label=LABELS)
    with pytest.raises(BadFile, match="it may be 'query'"):
        read(path)
    assert contents(path, text_column="query") == WORDS


@pytest.mark.parametrize("name", ["comment", "Reviewer Comment"])
def test_a_labellers_comment_in_a_file_is_not_the_message(table, name):
    path = table(id=range(6), label=LABELS, **{name: WORDS})
    assert [row[:3] for row in read(path, "feedback")] == [
        (str(id), None, label) for id, label in enumerate(LABELS)
    ]
    assert contents(path, "feedback", text_column=name) == contents(path) == WORDS
    assert contents(table(label=LABELS, **{name: WORDS}), "feedback") == WORDS
    both = table(id=range(6), label=LABELS, body=OTHER_WORDS, **{name: WORDS})
    assert contents(both, "feedback") == OTHER_WORDS


@pytest.mark.parametrize("name", ["review", "description", "comment_text"])
def test_a_file_of_feedback_must_say_whether_a_doubtful_column_is_the_text(table, name):
    path = table(id=range(6), label=LABELS, **{name: WORDS})
    with pytest.raises(BadFile, match=rf"--text-column '{name}'.*input\.text_path=text"):
        read(path, "feedback")
    assert contents(path, "feedback", text_column=name) == contents(path) == WORDS
    assert contents(path, "feedback", model=ModelSettings.of(text_fields=[name])) == WORDS
    assert contents(path, "feedback", input=InputSettings(text_path="text")) == [None] * 6


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"tweet_text": WORDS}, WORDS[0]),
        ({"MessageBody": WORDS}, WORDS[0]),
        ({"body": WORDS, "description": OTHER_WORDS}, WORDS[0]),
        ({"review": [""] * 6}, None),
    ],
)
def test_feedback_has_the_same_text_in_a_file_and_on_the_topic(table, columns, text):
    record = {"id": 0, "label": "a"} | {name: cells[0] for name, cells in columns.items()}
    assert read_feedback(json.dumps(record).encode()).content == text
    assert contents(table(id=range(6), label=LABELS, **columns), "feedback")[0] == text


def test_blank_feedback_leaves_the_messages_text_alone(table):
    assert read_feedback(b'{"id": 1, "label": "a", "text": " "}').content is None
    assert contents(table(id=[1], label=["a"], text=[" "]), "feedback") == [None]
    path = table(id=[1], label=["a"], subject=[""], body=[""], tier=["gold"])
    assert contents(path, "feedback", input=FIELDS) == [None]


def test_reject_is_a_label_when_the_answer_is_the_label_column(table):
    answers = ["accept", "reject", "ignore"] * 2
    rows = read(table(text=WORDS, answer=answers), label_column="answer")
    assert [row.label for row in rows] == answers


def test_a_model_that_remembers_text_still_gets_the_whole_tweet():
    tweet = b'{"id_str": "1", "text": "cut", "extended_tweet": {"full_text": "whole"}}'
    settings = InputSettings().for_model(ModelSettings.of(text_fields=["text"]))
    assert read_message(tweet, settings).content == "whole"
