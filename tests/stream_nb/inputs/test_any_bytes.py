"""Whatever comes, a reader gives a usable result or refuses it by name."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.errors import BadFile, BadRecord
from stream_nb.inputs.files.formats import read_files
from stream_nb.inputs.files.rows import Row
from stream_nb.inputs.records.feedback import read_feedback
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.settings import FileOptions, InputSettings

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)

KEYS = (
    "id id_str text label ts source headers data includes tweets referenced_tweets type schema "
    "payload retweeted_status note_tweet did commit account content reblog event delete"
)
PIECES = (
    "From a@b Fri 10:00\n|From: |To: |Subject: |Received: from |Message-ID: | by |a@b.c|=?utf-8?B?|"
    "Content-Type: |multipart/mixed; boundary=b\n|message/rfc822\n|text/html|; charset=|utf-16|--b|"
    'Content-Transfer-Encoding: base64\n|://|<a |&#|\n|\n\n|\r|\0|"|,|\t|{|}|[|]|text|label|'
    '{"text": "a"}|__label__|\x1f\x8b'
)
keys = st.sampled_from(KEYS.split())
scalars = st.sampled_from([None, True, 1, 2**70, 1.5, "", "update", "retweeted", "{", "\ud83d"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=8
)
records = st.dictionaries(keys, values).map(lambda record: json.dumps(record).encode())
pieces = st.sampled_from([piece.encode("latin-1") for piece in PIECES.split("|")])
any_bytes = st.binary() | records | st.lists(pieces | st.binary(max_size=3)).map(b"".join)
any_settings = st.builds(
    InputSettings,
    format=st.sampled_from(["auto", "json", "text", "mail"]),
    text_path=st.sampled_from([None, "data.0"]),
    id_from_key=st.booleans(),
)


def is_valid_text(value):
    dumped = json.dumps(value, ensure_ascii=False)
    return dumped.encode(errors="replace").decode() == dumped


@seeded
@given(any_bytes, any_settings, st.binary(max_size=4))
def test_any_record_is_read_or_refused(value, input_settings, key):
    for read in (read_message, read_feedback):
        try:
            result = read(value, input_settings, key)
        except BadRecord as error:
            result = (error.reason, error.detail)
        assert is_valid_text(result)


@seeded
@given(
    any_bytes,
    st.sampled_from(["in", "in.csv", "in.json", "in.eml"]),
    st.sampled_from(["messages", "examples", "feedback"]),
    st.sampled_from([FileOptions(), FileOptions(text_column="2", label_column="1")]),
)
def test_any_file_is_read_or_refused(tmp_path_factory, data, name, kind, options):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(data)
    try:
        rows = read_files([path], options, kind)
        result = [row[:5] if isinstance(row, Row) else str(row.error) for row in rows]
    except BadFile as error:
        result = str(error)
    assert is_valid_text(result)
