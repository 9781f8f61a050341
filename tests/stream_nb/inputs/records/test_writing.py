import pytest

from stream_nb.content import join_fields
from stream_nb.inputs.records.feedback import Feedback, read_feedback
from stream_nb.inputs.records.messages import read_message
from stream_nb.inputs.records.writing import feedback_record, message_record
from stream_nb.inputs.settings import InputSettings

CONTENTS = [
    "hi",
    join_fields(["one", "two"]),
    join_fields(["", "two"], {"source": "web", "tier": "gold"}),
]


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize(
    "settings",
    [
        InputSettings(),
        InputSettings(text_path=["subject", "body"], facts=["source", "tier"], id_path="a.b"),
    ],
)
def test_what_is_written_is_read_back(content, settings):
    assert read_message(message_record("7", content, None, settings), settings) == ("7", content)
    feedback = Feedback("7", "a", content, 1709287200123, "t:0:9", "team-a", True, True, "b")
    assert read_feedback(feedback_record(feedback), settings) == feedback


def test_joined_fields_are_not_joined_again_when_one_is_called_text():
    settings = InputSettings(text_path=["title", "text"])
    assert (
        read_message(message_record("7", CONTENTS[1], None, settings), settings)[1] == CONTENTS[1]
    )
