"""Telling one message from a wrapper around many."""

import json

import pytest

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.formats import read_files
from stream_nb.inputs.records.messages import read_message, read_messages
from stream_nb.inputs.settings import FileOptions

ITEMS = [{"id": "1", "body": "it came late"}, {"id": "2", "body": "where is it"}]
READ = [("1", "it came late"), ("2", "where is it")]
WRAPPERS = [
    {"message": "OK", "results": ITEMS},
    {"description": "All of March", "Items": ITEMS, "tags": [{"name": "x"}]},
    {"statusText": "OK", "records": ITEMS, "errors": [{"message": "one is gone"}]},
    {"code": 0, "message": "OK", "data": {"total": 2, "list": ITEMS}},
    {"schema": {}, "payload": {"message": "OK", "rows": ITEMS}},
]


@pytest.fixture
def read(tmp_path):
    def read(*records, indent=None, **options):
        path, read.files = tmp_path / "in.json", []
        path.write_text("\n".join(json.dumps(record, indent=indent) for record in records))
        rows = read_files([path], FileOptions(**options), "messages", on_open=read.files.append)
        return [row.error.reason if hasattr(row, "error") else row[:2] for row in rows]

    return read


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_own_words_do_not_hide_its_records(read, wrapper, indent):
    assert read(wrapper, wrapper, indent=indent) == READ * 2
    assert read.files[0].columns["text"] == ["body"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_on_a_topic_a_wrapper_is_no_message(wrapper):
    value = json.dumps(wrapper).encode()
    with pytest.raises(BadRecord, match="several messages"):
        read_message(value)
    assert read_messages([value])[2][0].reason == "no_text"


def test_the_named_key_may_be_the_wrappers_too(read):
    wrapper = {"message": "OK", "results": [{"message": "hi"}]}
    assert read(wrapper, text_column="message") == [(None, "hi")]


@pytest.mark.parametrize(
    ("record", "key"),
    [
        ({"message": "OK", "tickets": ITEMS}, "tickets"),
        ({"message": "OK", "id": "request-7", "results": ITEMS}, "results"),
        ({"message": "OK", "results": [{"words": "it came late"}]}, "results"),
        ({"message": "OK", "results": ["it came late"]}, "results"),
    ],
)
def test_what_could_be_either_is_refused_with_both_ways_out(read, record, key):
    with pytest.raises(BadFile, match=rf"--text-column message.*jq '\.{key}\[\]'"):
        read(record)
    assert read(record, text_column="message") == [(record.get("id"), "OK")]


def test_an_empty_page_and_a_stray_item_are_reported(read):
    pages = [{"message": "OK", "results": items} for items in ([*ITEMS, None], [])]
    assert read(*pages) == [*READ, "bad_json", "no_text"]


@pytest.mark.parametrize(
    ("record", "unused"),
    [
        ({"id": "7", "body": "hi", "comments": ITEMS}, ["comments"]),
        ({"id": "7", "body": "hi", "items": [{"sku": 1}]}, []),
        ({"text": "hi", "results": ITEMS}, ["results"]),
        ({"body": "hi", "to": [{"email": "a@example.org"}], "tags": ["a"]}, []),
        ({"full_text": "hi", "entities": {"hashtags": [{"text": "x"}]}}, []),
    ],
)
def test_a_message_may_hold_lists(read, record, unused):
    assert read(record) == [read_message(json.dumps(record).encode())] == [(record.get("id"), "hi")]
    assert read.files[0].unused_texts == unused


def test_a_list_deep_in_a_record_does_not_stand_in_for_its_text(read):
    with pytest.raises(BadFile, match="found no text"):
        read({"words": "hi", "entities": {"hashtags": [{"text": "x"}]}})
