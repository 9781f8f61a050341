import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from consumers.cli.demo.sample import sample
from stream_nb.evaluation.output import Outputs, present
from stream_nb.evaluation.report.details import Details
from stream_nb.evaluation.report.page import explain_in_hindsight
from stream_nb.evaluation.report.plots import drift_points
from stream_nb.evaluation.run import evaluate
from stream_nb.evaluation.schedules import Delay
from tests.stream_nb.evaluation.support import distinct, evaluation, written


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plots(self):
        encoded = (a.removeprefix("data:image/svg+xml;base64,") for a in self.addresses)
        return [ElementTree.fromstring(base64.b64decode(svg, validate=True)) for svg in encoded]


def reported(tmp_path, pairs, times_s=None, **how):
    with evaluation(written(tmp_path, pairs, times_s), twice=True, **how) as found:
        present(found, Outputs(report=tmp_path / "report.html"))
    return Page(tmp_path / "report.html")


def test_users_text_stays_text(tmp_path, capsys):
    script, label = "<script>alert(1)</script> win cash", r"_$\x$<i>[b]"
    pairs = [("win cash now", label), ("see you soon", "火\x1b[2j\uffff")] * 30
    page = reported(tmp_path, [*pairs, (script, pairs[1][1])], against=("<u>.toml", {}))
    assert script in page.text
    assert not page.tags & {"script", "i", "u", "link"}
    drawn = ["".join(plot.itertext()) for plot in page.plots()]
    assert [label in text for text in drawn] == [False, True, False, True]
    printed = capsys.readouterr().out
    assert label in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("pairs", "how", "plots"),
    [
        ([("alone", "a")], {}, 4),
        (distinct((f"topic{n % 25}", f"c{n % 25}") for n in range(100)), {"folds": 2}, 3),
    ],
)
def test_one_message_or_many_classes(tmp_path, pairs, how, plots):
    page = reported(tmp_path, pairs, **how)
    assert len(page.plots()) == plots
    assert f"{len(pairs)} messages judged" in page.text


def test_the_timeline_has_times_and_drift(tmp_path):
    pairs = [("fine", "a"), ("grim", "b")] * 200 + [("fine", "b"), ("grim", "a")] * 100
    page = reported(tmp_path, distinct(pairs), range(1_700_000_000, 1_700_036_000, 60))
    assert re.search(r"time \(UTC\).*drift", "".join(page.plots()[0].itertext()), re.DOTALL)


def test_only_a_fall_in_accuracy_is_drift():
    assert drift_points(bytes([0] * 300 + [1] * 300)) == []
    assert 300 < drift_points(bytes([1] * 300 + [0] * 300))[0] < 400


@pytest.mark.parametrize("how", [{}, {"delay": Delay(20)}, {"folds": 3}])
def test_mistakes_are_explained_by_the_model_that_made_them(tmp_path, how):
    details = Details(1)
    with evaluation(written(tmp_path, sample(300)), twice=True, **how) as found:
        evaluate(found, [details])
        explanations, _ = explain_in_hindsight(
            found, {mistake.number for mistake in details.mistakes}
        )
    assert len(details.mistakes) == 10
    for mistake in details.mistakes:
        why = explanations[mistake.number]
        assert why.label == mistake.answer != mistake.truth
        assert why.probabilities[why.label] == pytest.approx(mistake.confidence)
