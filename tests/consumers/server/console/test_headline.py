"""Overview says only what it has checked, and shows when it is out of date."""

import re

from playwright.sync_api import expect

from consumers.journal import Progress
from consumers.server.console import checks
from consumers.times import now_ms
from tests.consumers.server.console.support import MESSAGES, TAUGHT

MINUTE = 60_000


def test_the_headline_names_what_is_wrong_and_clears_when_it_is_mended(
    pipeline, serve, visit, monkeypatch
):
    def headline(minutes_later=0):
        monkeypatch.setattr(
            "consumers.server.console.pages.now_ms", lambda: now_ms() + minutes_later * MINUTE
        )
        page.reload()
        return page.get_by_role("heading", level=1).text_content()

    pipeline.learn(*TAUGHT)
    pipeline.score(*MESSAGES[:10])
    page = visit(serve(learner=False), "/overview")
    assert headline() == "No learner is running"
    expect(page.locator("#judged dd").first).to_have_text(
        f"{pipeline.status()['feedback']['recent_accuracy']:.0%}"
    )
    with pipeline.in_background(pipeline.learner()):
        expect(page.get_by_role("heading", level=1)).to_have_text("It is working")
        assert headline(11) == "No message has come for 10 minutes"
        pipeline.score(*[{"id": "bare"}] * 90)
        assert headline() == "Many messages are being refused"
        expect(page.locator("#refused li")).to_contain_text("90 messages, the latest just now")
        expect(page.locator("#refused li")).to_contain_text("No text was found in it")
        assert headline(6) == "It is working"
        expect(page.locator("#refused li")).to_contain_text("6 minutes ago")
        pipeline.send("messages", MESSAGES[:1])
        assert headline(2) == "Messages have waited over a minute for their labels"
        headline(31)
        expect(page.locator("#refused li")).to_have_count(0)


def test_a_drift_alarm_lasts_until_accuracy_is_back():
    def states(recent, alarm_ms):
        progress = Progress(judged=1000, right=900, recent_accuracy=recent, last_drift_ms=alarm_ms)
        return [check.state for check in checks._drift(progress, now_ms())]

    assert states(0.7, now_ms() - MINUTE) == ["failed"]
    assert states(0.89, now_ms() - MINUTE) == states(0.7, None) == ["passed"]


def test_the_mix_is_exact_and_every_class_is_named(pipeline, serve, visit):
    names = [f"a_class_with_a_rather_long_name_{n}" for n in range(77)]
    pipeline.send("labels", [{"label": None}] * 600 + [{"label": name} for name in names] * 39)
    page = visit(serve(), "/overview")
    expect(page.locator(".key li").last).to_have_text("no label 17%")
    expect(page.locator("#traffic")).to_contain_text("Every message was counted")
    expect(page.locator("#classes td:nth-child(2)")).to_have_text(["1.1%"] * 77)
    assert sorted(page.locator("#classes bdi").all_text_contents()) == sorted(names)


def test_figures_go_on_under_the_focus_and_say_when_they_have_stopped(pipeline, serve, visit):
    page = visit(serve(), "/overview")
    page.clock.install()
    page.reload()
    tab = page.get_by_role("link", name="24 hours")
    tab.focus()
    pipeline.send("labels", [{"label": "a"}] * 7)
    page.clock.fast_forward(4000)
    expect(page.locator("#messages dd").first).to_have_text("7")
    expect(tab).to_be_focused()
    page.route(re.compile("overview$"), lambda _: None)  # a frozen server never answers
    page.clock.run_for(15_000)
    expect(page.get_by_role("heading", level=1)).to_have_text("These figures are out of date")
