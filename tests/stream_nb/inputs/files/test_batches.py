from stream_nb.core import Model
from stream_nb.inputs.files.batches import ReadSummary, batches, examples
from stream_nb.inputs.settings import FileOptions
from stream_nb.settings import ModelSettings

TICKETS = (
    "Id,Subject,Body,Category\n7,about my last order,the café was shut,Bad\n"
    "8,about my next order,see you then,good\n9,about nothing at all,hello there,nan\n10,x,,good\n"
)


def told(capsys, *paths, **options):
    summary = ReadSummary()
    model = Model(ModelSettings.of("textbook"))
    list(examples(list(map(str, paths)), FileOptions(**options), model, "", summary))
    return capsys.readouterr().err.splitlines(), summary.as_json()


def test_the_columns_are_told_first_and_the_classes_last(save, capsys):
    path = save("in.csv", TICKETS.encode("cp1252"))
    lines, summary = told(capsys, path, encoding="cp1252")
    assert lines[:3] == [
        f"{path}: CSV, cp1252",
        "  text: Body; label: Category; id: Id",
        "  first row: id '7', label 'Bad', text 'the café was shut'",
    ]
    assert "looks like text: Subject" in lines[3]
    assert lines[-2:] == [
        "classes: bad (1), good (1)",
        "2 of 4 rows could not be used: 1 no_text, 1 no_label",
    ]
    assert summary == {
        "files": [
            {
                "file": str(path),
                "format": "CSV",
                "encoding": "cp1252",
                "columns": {"text": ["Body"], "label": ["Category"], "id": ["Id"]},
                "unused_text_columns": ["Subject"],
                "absent_columns": [],
                "sample": {"id": "7", "text": "the café was shut", "label": "Bad"},
            }
        ],
        "rows": 4,
        "classes": {"bad": 1, "good": 1},
        "skipped": {"no_text": 1, "no_label": 1},
    }


def test_json_keys_are_told_likewise_and_each_layout_once(save, capsys):
    path = save("in.jsonl", '{"title": "about my order", "body": "hi", "class": 1}\n')
    lines, summary = told(capsys, path, path, fact_columns=("teir",))
    [file] = summary["files"]
    assert file["columns"] == {"text": ["body"], "label": ["class"]}
    assert (file["unused_text_columns"], file["absent_columns"]) == (["title"], ["teir"])
    assert "  not found: teir" in lines


def test_one_class_and_joined_labels_are_pointed_out(save, capsys):
    lines, _ = told(capsys, save("in.csv", "text,label\nhi,a\n"))
    assert "only one class, 'a'" in lines[-1]
    lines, _ = told(capsys, save("in.csv", "text,label\nhi,a\nhi,a#b\nhi,c#\nhi,x#y\n"))
    assert [line for line in lines if "warning" in line] == [
        "warning: 'a#b' looks like several labels, and is taken as one"
    ]


def test_messages_are_read_in_silence_unless_a_text_is_left_out(save, capsys):
    for data, is_told in [("id,text\n1,hi\n", False), (TICKETS, True)]:
        list(batches([str(save("in.csv", data))], FileOptions(), "messages", ""))
        assert bool(capsys.readouterr().err) == is_told


def test_users_text_cannot_move_the_cursor(save, capsys):
    lines, _ = told(capsys, save("in.csv", "\x1b[2J_text,label\nhi\x1b[2J,\x1b[2J\n"))
    assert "\x1b" not in "".join(lines)


def test_an_encoding_that_shows_late_is_told(save, capsys):
    text = "text,label\n" + "a plain row of ASCII,a\n" * 30_000 + "See you at the café,b\n"
    lines, summary = told(capsys, save("in.csv", text.encode("cp1252")))
    [file] = summary["files"]
    assert file["encoding"] != "ASCII"
    assert lines[-2].endswith(f"was read as {file['encoding']}")


def test_several_labels_in_brackets_are_warned_of(save, capsys):
    lines, _ = told(capsys, save("in.csv", 'text,label\nhi,{a}\nhi,{b}\nhi,"{a,b}"\n'))
    assert "warning: '{a,b}' looks like several labels, and is taken as one" in lines
