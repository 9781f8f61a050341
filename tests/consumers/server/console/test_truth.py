"""A page shows what is stored, whatever the learner and the network do."""

import random

from playwright.sync_api import expect

from tests.consumers.brokers.support import until
from tests.consumers.server.console.support import (
    CLASSES,
    MESSAGES,
    TAUGHT,
    all_saved,
    click,
    examples,
    has_labels,
    press,
    shown,
    spoil_sending,
)
from tests.consumers.server.support import served

# One request in ten is lost, and so is one reply in ten. The others take up to 80 ms longer.
FLAKY = """(seed) => {
  const chance = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const lose = () => ["request", "reply"][Math.floor(10 * chance())];
  window.fault = () => ({ delay: 80 * chance(), lose: lose() });
}"""


def test_with_no_learner_every_action_is_sent_at_once_and_in_order(pipeline, serve, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES)
    page = visit(serve(learner=False))
    id, *_ = press(page, "1"), press(page, "u"), press(page, "2")
    expect(page.locator("#notice")).to_contain_text("No learner is running, so 3 changes")
    expect(page.locator(".badge")).to_have_text(["saving…", "undoing…"])
    page.get_by_role("link", name="Try").click()
    assert page.warnings == [] and len(pipeline.records("feedback")) == len(TAUGHT) + 3
    pipeline.learn()
    all_saved(page)
    assert examples(pipeline)[id]["label"] == "delivery"


def test_hung_and_failed_actions_are_saving_until_known_even_after_a_reload(
    pipeline, taught, visit
):
    page = visit(taught)
    ids = [press(page, "1") for _ in range(3)]
    expect(page.locator(".badge")).to_have_text(["saved"] * 3)
    spoil_sending(page, delay=600, lose="request")
    page.keyboard.type("uuu")
    expect(page.locator("#notice")).to_contain_text("3 changes. The server cannot be reached")
    expect(page.locator(".badge")).to_have_text(["undoing…"] * 3)
    spoil_sending(page, hang=True)
    later = [press(page, "2") for _ in range(10)]
    expect(page.locator(".badge", has_text="saving…")).to_have_count(10)
    expect(page.locator("#mine")).to_have_text("0")
    has_labels(pipeline, dict.fromkeys(later) | dict.fromkeys(ids, "billing"))
    page.reload()
    assert len(page.warnings) == 1
    has_labels(pipeline, dict.fromkeys(later, "delivery"))


def test_an_undo_whose_reply_is_lost_takes_back_one_label_only(pipeline, taught, visit):
    page = visit(taught, "/examples?search=t7")
    for label in "praise", "technical":
        click(page.locator(".class"))
        page.keyboard.type(f"{label}\n")
        expect(page.locator(".class")).to_have_text(label)
    spoil_sending(page, lose="reply")
    page.get_by_role("button", name="Undo").click()
    until(lambda: page.title() and len(pipeline.records("feedback")) >= len(TAUGHT) + 4, 60)
    expect(page.locator(".badge")).to_have_text("undoing…")
    spoil_sending(page)
    expect(page.locator(".badge")).to_have_text("undone")
    assert examples(pipeline)["t7"]["label"] == "praise"
    expect(page.locator("#failures")).to_be_empty()


def test_a_refused_label_is_reported_until_dismissed_and_its_message_comes_back(
    pipeline, taught, visit
):
    pipeline.command("relabel", "praise", "--drop")
    page = visit(taught)
    expect(page.locator(".choice")).to_have_count(3)
    refused = press(page, "/")
    page.keyboard.type("praise\n\n")
    expect(page.locator(".badge")).to_have_text("not saved")
    press(page, "1")
    assert shown(page) == refused
    expect(page.locator("#mine")).to_have_text("1")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text(f"“praise” of message {refused} was not")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#failures")).to_be_empty()


def test_a_label_given_while_the_server_is_down_is_saved_when_it_is_back(pipeline, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES[:2])
    with served(pipeline) as http:
        page = visit(http)
        shown(page)
    first = press(page, "1")
    expect(page.locator("#notice")).to_contain_text("The server cannot be reached")
    with served(pipeline, port=http.base_url.port):
        expect(page.locator(".badge")).to_have_text("saved")
        expect(visit(http).get_by_text("Nothing new")).to_be_visible()  # the second is held again
    has_labels(pipeline, {first: "billing"})


def test_undo_brings_back_the_earlier_vote_and_the_counts_follow(pipeline, serve, visit):
    pipeline.learn(*TAUGHT, {"id": "x", "text": "hi", "label": "rare", "by": "desk", "seed": True})
    page = visit(serve(), "/examples?search=x&by=desk")
    filters = page.locator(".filters")
    expect(page.locator(".by")).to_have_text("desk (a seed)")
    page.locator(".class").click()
    page.keyboard.type("Praise.")
    expect(page.get_by_role("dialog").get_by_role("option").locator("bdi")).to_have_text(["praise"])
    page.keyboard.press("Enter")
    expect(page.locator(".by")).to_have_text("console")
    expect(filters).to_contain_text("console (1)")
    expect(filters).not_to_contain_text("rare")
    for button, label in ("Retract", "no label"), ("Undo", "praise"), ("Undo", "rare"):
        click(page.get_by_role("button", name=button))
        expect(page.locator(".class")).to_have_text(label)
    expect(filters).to_contain_text("rare (1)")
    assert examples(pipeline)["x"].items() >= {"by": "desk", "seed": True}.items()


def test_open_pages_follow_relabel_rollback_and_erase(pipeline, serve, visit):
    secret = {"id": "s", "text": "zebra password", "label": "praise"}
    pipeline.learn(*TAUGHT, secret, secret | {"label": "billing", "by": "night-shift"})
    pipeline.send("messages", [{"id": "w", "text": "walrus password"}])
    http = serve()
    listing, trying, review = (visit(http, p) for p in ("/examples?search=zebra", "/try", "/"))
    trying.get_by_label("A message").fill("my parcel never arrived")
    expect(trying.locator("#label")).to_have_text("delivery")
    expect(listing.locator(".class")).to_have_text("billing")
    assert shown(review) == "w"
    pipeline.command("rollback", "--by", "night-shift")
    pipeline.command("relabel", "delivery", "shipping")
    expect(listing.locator(".class")).to_have_text("praise")
    expect(trying.locator("#label")).to_have_text("shipping")
    expect(listing.locator(".filters")).to_contain_text("shipping")
    listing.locator(".class").click()
    expect(listing.locator("#options bdi")).to_have_text(
        ["billing", "praise", "shipping", "technical"]
    )
    pipeline.command("erase", "s", "w", "--yes")
    for page in listing, review:
        expect(page.get_by_text("This message has been erased")).to_be_visible()
        assert "password" not in page.content()


def test_older_goes_on_from_the_last_row_whatever_was_retracted(taught, visit):
    page, seen = visit(taught, "/examples?label=praise"), []
    expect(page.locator(".rows > li")).to_have_count(30)
    for row in page.locator(".rows > li").all()[:3]:
        row.get_by_role("button", name="Retract").click()
    expect(page.locator(".badge")).to_have_text(["saved"] * 3)
    while True:
        seen += page.locator(".rows .id").all_text_contents()
        if not page.locator("#older").is_visible():
            break
        with page.expect_navigation():
            page.locator("#older").click()
        page.locator(".rows > li").first.wait_for()
    assert sorted(seen) == sorted(one["id"] for one in TAUGHT if one["label"] == "praise")


def test_the_label_is_right_is_a_vote_that_makes_room_for_more_suspects(
    pipeline, taught, visit, monkeypatch
):
    monkeypatch.setattr("consumers.server.console.examples._SUSPECTS", 2)
    page = visit(taught, "/examples?suspect=true")
    expect(page.locator(".rows > li")).to_have_count(2)
    first, second = page.locator(".rows .id").all_text_contents()
    for row in page.locator(".rows > li").all():
        row.get_by_role("button", name="The label is right").click()
    page.get_by_role("button", name="Undo").last.click()
    expect(page.locator(".badge")).to_have_text(["saved", "undone"])
    assert [examples(pipeline)[id].get("by") for id in (first, second)] == ["console", None]
    other = visit(taught, "/examples?suspect=true")
    expect(other.locator(".rows > li")).to_have_count(2)
    assert other.locator(".rows .id").all_text_contents()[0] == second
    assert first not in other.locator(".rows .id").all_text_contents()


def test_random_keys_and_reloads_on_a_slow_server_end_with_page_and_journal_agreeing(
    pipeline, slow_learner, taught, visit
):
    page, chance = visit(taught), random.Random(27)
    expected, undoable, since_reload = {}, [], []
    page.evaluate(FLAKY, 1)
    for step in range(1, 91):
        key = chance.choice("1234123uuus")
        if step < 75 and chance.random() < 0.06:
            page.reload()
            page.evaluate(FLAKY, step)
            undoable, since_reload = [], []
        elif key != "u":
            undoable.append(id := press(page, key))
            if key != "s":
                expected[id] = CLASSES[int(key) - 1]
                since_reload.append(id)
        elif undoable:
            page.keyboard.press("u")
            expected[id := undoable.pop()] = None
            assert shown(page) == id
    all_saved(page)
    stored = {id: e["label"] for id, e in examples(pipeline).items() if id.startswith("m")}
    assert stored == {id: label for id, label in expected.items() if label} and len(stored) > 20
    expect(page.locator("#all")).to_have_text(str(len(TAUGHT) + len(stored)))
    expect(page.locator("#mine")).to_have_text(str(len(stored.keys() & since_reload)))
    listed = page.locator("#history .label:not(.void)").all_text_contents()
    assert listed and listed == [stored[id] for id in undoable[::-1] if id in stored][: len(listed)]
    expect(page.locator("#history .warning:not(:empty), #failures p")).to_have_count(0)
