import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.errors import BadRecord
from stream_nb.labels import class_for, fold_label
from stream_nb.settings import ModelSettings


def meant(label, classes=(), **settings):
    return class_for(label, ModelSettings(lexicon={}, **settings), classes)


@pytest.mark.parametrize("label", ["spam.", "Spam .", "ＳＰＡＭ", "ｓｐａｍ．", "spam。"])
def test_a_full_stop_or_wide_letters_make_no_new_class(label):
    assert meant(label) == "spam"
    assert meant(label, ["Spam"]) == meant(label, labels=["Spam"]) == "Spam"
    assert meant(label, aliases={"spam": "junk"}) == "junk"


def test_other_dots_are_part_of_a_label():
    labels = [".", "...", "wait...", ".net", "1.5", "alt.atheism"]
    assert [meant(label) for label in labels] == labels


def test_the_classes_of_a_stored_model_are_neither_split_nor_merged():
    assert meant("Misc", ["misc."]) == meant("Misc.", ["misc."]) == "misc."
    for both in {"classes": ["no", "no."]}, {"classes": ["no"], "labels": ["no", "no."]}:
        assert [meant(label, **both) for label in ("NO", "NO.")] == ["no", "no."]


@given(st.text(".。 01a-Ａ", max_size=6))
def test_a_new_class_is_found_again_by_its_own_name(label):
    assert fold_label(fold_label(label)) == fold_label(label)


@pytest.mark.parametrize("label", ["nan", "NULL", "N/A", "None", "\\N"])
def test_a_missing_value_is_no_class_unless_it_is_named(label):
    with pytest.raises(BadRecord, match="stands for a missing label"):
        meant(label)
    assert meant(label, labels=[label]) == meant(label, [label]) == label
    assert meant(label, aliases={label: "other"}) == "other"
