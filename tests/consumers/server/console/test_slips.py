"""One slip of a finger changes nothing, and two people do not overwrite each other unawares."""

from playwright.sync_api import expect

from tests.consumers.server.console.support import (
    CLASSES,
    MESSAGES,
    TAUGHT,
    all_saved,
    has_labels,
    name_class,
    press,
    shown,
)

NAMES = ["not spam", "card_arrival", "topping_up_by_card", "top_up_failed", "change_pin", "1"]


def sent(pipeline, page):
    all_saved(page)
    return [(one["id"], one["label"]) for one in pipeline.read("feedback") if "ts" in one]


def test_the_picker_finds_near_names_and_enter_never_guesses(pipeline, serve, visit):
    pipeline.learn(*({"text": f"about {name}", "label": name} for name in NAMES))
    pipeline.send("messages", MESSAGES[:3])
    page = visit(serve())
    first, query = press(page, "/"), page.get_by_role("combobox")
    for typed, offered in {
        "": sorted(NAMES),
        "card arival": ["card_arrival", "card arival"],
        "top-up": ["top_up_failed", "topping_up_by_card", "top-up"],
        "pin": ["change_pin", "topping_up_by_card", "pin"],
        "spam": ["not spam", "spam"],
    }.items():
        query.fill(typed)
        page.keyboard.type("\n\n")
        listed = page.locator("#options bdi").all_text_contents()
        assert (listed if typed else sorted(listed)) == offered
    expect(page.locator("#question")).to_contain_text("No class has exactly that name")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    second = press(page, "/")
    page.keyboard.type("Card arrival\n")
    third = press(page, "/")
    page.keyboard.type("-1\n")
    expect(page.locator("#question")).to_contain_text("Press Enter again")
    page.keyboard.press("Enter")
    assert sent(pipeline, page) == [(first, "spam"), (second, "card_arrival"), (third, "-1")]


def test_number_keys_keep_their_classes(pipeline, taught, visit):
    page = visit(taught)
    name_class(page, "alpha")
    pipeline.command("relabel", "delivery", "--drop")
    for _ in range(2):
        expect(page.locator(".choice bdi")).to_have_text(["billing", *CLASSES[2:], "alpha"])
        expect(page.locator(".choice kbd:first-child")).to_have_text(["1", "3", "4", "5"])
        page.reload()
    assert press(page, "2") == press(page, "5")
    assert [label for _, label in sent(pipeline, page)] == ["alpha", "alpha"]


def test_a_double_click_a_double_tap_or_a_held_enter_acts_once(pipeline, taught, visit):
    page = visit(taught, has_touch=True)
    first, box = shown(page), page.locator(".choice").first.bounding_box()
    for _ in range(2):
        page.touchscreen.tap(box["x"] + 20, box["y"] + 20)
    expected = [(first, "billing")]
    assert sent(pipeline, page) == expected
    page.goto("/examples?suspect=true")
    rows = page.locator(".rows > li")
    rows.first.get_by_role("button", name="The label is right").dblclick()
    rows.nth(1).get_by_role("button", name="Retract").dblclick(delay=100)
    ids, kept = page.locator(".rows .id").all_text_contents(), page.locator(".class").first
    expected += [(ids[0], kept.text_content()), (ids[1], None)]
    rows.nth(2).locator(".class").focus()
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.keyboard.press("Escape")
    rows.nth(2).locator(".class bdi").dblclick()  # on the label's text, not its arrow
    expect(page.get_by_role("dialog")).to_be_visible()
    assert sent(pipeline, page) == expected


def test_a_class_typed_when_all_is_done_labels_nothing(pipeline, serve, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES[:1])
    page = visit(serve())
    press(page, "1")
    expect(page.get_by_text("All done")).to_be_visible()
    page.keyboard.type("/urgent\n\n")
    assert sent(pipeline, page) == [("m0", "billing")]


def test_each_tab_keeps_its_own_name(taught, visit):
    first = visit(taught)
    first.get_by_label("Labelling as").fill("team-a")
    second = first.context.new_page()
    second.goto("/examples")
    expect(second.get_by_label("Labelling as")).to_have_value("team-a")
    second.get_by_label("Labelling as").fill("team-b")
    first.goto("/examples")
    expect(first.get_by_label("Labelling as")).to_have_value("team-a")


def test_a_message_is_held_while_it_is_open_and_a_clash_is_announced(
    pipeline, serve, visit, monkeypatch
):
    monkeypatch.setattr("consumers.review.queue._HOLD_S", 3)
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES[:1])
    http = serve()
    first = visit(http)
    first.get_by_label("Labelling as").fill("team-a")
    first.keyboard.press("Enter")
    shown(first)
    first.wait_for_timeout(3500)
    second = visit(http)
    second.get_by_role("button", name="Show them anyway").click()
    assert shown(second) == press(first, "1")
    expect(second.locator("#taken")).to_contain_text("Labelled “billing” by team-a")
    press(second, "2")
    expect(second.locator("#history")).to_contain_text("It replaced “billing”, by team-a")
    expect(first.locator("#history")).to_contain_text("Now “delivery”, by console")
    second.keyboard.press("u")
    has_labels(pipeline, {"m0": "billing"})
