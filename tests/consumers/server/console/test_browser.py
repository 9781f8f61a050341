"""The console's ordinary use, in a real browser."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from stream_nb import TextClassifier
from tests.consumers.server.console.support import (
    CLASSES,
    MESSAGES,
    PAIRS,
    TAUGHT,
    click,
    examples,
    has_labels,
    name_class,
    press,
    shown,
)

SCREENS = ["/review", "/overview", "/examples", "/examples?suspect=true", "/try"]
MARKUP = """<img src=x onerror="document.title='x'"></p><script>alert(1)</script>'"&{{7*7}}"""


def test_from_no_messages_and_no_labels_to_a_model(pipeline, serve, visit):
    page = visit(serve())
    expect(page.get_by_text("No messages yet")).to_be_visible()
    pipeline.send("messages", MESSAGES[:3])
    expect(page.get_by_text("Name the first class")).to_be_visible()
    first, second = name_class(page, "Urgent "), name_class(page, "later")
    expect(page.locator(".choice bdi")).to_have_text(["urgent", "later"])  # 1 stays urgent
    third = press(page, "1")
    expect(page.get_by_text("All done")).to_be_visible()
    has_labels(pipeline, {first: "urgent", second: "later", third: "urgent"})
    pipeline.send("messages", MESSAGES[3:4])
    expect(page.locator(".favoured")).to_be_visible()


def test_labelling_skipping_and_undoing_by_keyboard(pipeline, taught, visit):
    page = visit(taught)
    page.get_by_label("Labelling as").fill("night-shift")
    page.keyboard.press("Enter")
    expect(page.locator(".choice bdi")).to_have_text(CLASSES)
    mistaken = press(page, "1")
    assert shown(page) != mistaken
    page.keyboard.press("u")
    assert press(page, "3") == mistaken
    skipped, undone = press(page, "s"), press(page, "2")
    has_labels(pipeline, {undone: "delivery"})
    page.keyboard.press("u")
    has_labels(pipeline, {mistaken: "praise", skipped: None, undone: None})
    assert examples(pipeline)[mistaken]["by"] == "night-shift"
    expect(page.locator("#history .label")).to_have_text(
        ["delivery", "skipped", "praise", "billing"]
    )
    expect(page.locator("#history .badge")).to_have_text(["undone", "saved", "undone"])
    favoured = page.locator(".favoured bdi").text_content()
    has_labels(pipeline, {press(page, "Enter"): favoured})


def test_messages_are_chosen_after_the_last_answer_is_learned(slow_learner, taught, visit):
    page = visit(taught)
    shown(page)
    with page.expect_request(re.compile("/console/next")):
        page.keyboard.press("1")
    assert page.locator("#all").text_content() == str(len(TAUGHT) + 1)


def test_spot_checks_alone_are_marked_and_reach_the_overview(pipeline, taught, visit):
    page, truth = visit(taught), {f"m{n}": label for n, (_, label) in enumerate(PAIRS[300:])}
    drawn, given = {}, {}
    for _ in range(30):
        id = shown(page)
        if "Spot check" in page.locator("#why").text_content():
            drawn[id] = page.locator(".favoured bdi").text_content()
        given[press(page, str(CLASSES.index(truth[id]) + 1))] = truth[id]
    has_labels(pipeline, given)
    marked = {id: e["predicted"] for id, e in examples(pipeline).items() if e.get("random")}
    assert marked == drawn and len(drawn) == 6
    pipeline.score({"id": "bare"})
    page.get_by_role("link", name="Overview").click()
    right = sum(truth[id] == answer for id, answer in drawn.items())
    expect(page.locator("#accuracy dd").first).to_have_text(f"{right / 6:.0%}")
    expect(page.locator(".key bdi")).to_have_text(CLASSES)
    expect(page.locator("#refused")).to_contain_text("no_text")
    pipeline.send("feedback", [{"text": "one more", "label": "praise"}])
    expect(page.locator("#learned")).to_contain_text(str(len(TAUGHT) + 31))  # without reloading


def test_with_77_classes_the_likeliest_have_keys_and_the_rest_are_found(pipeline, serve, visit):
    colours = ["red", "orange", "yellow", "green", "blue", "pink", "grey"]
    names = [f"{colour}_{letter}" for colour in colours for letter in "abcdefghijk"]
    pipeline.learn(*({"text": f"about {name.replace('_', 'x')}", "label": name} for name in names))
    pipeline.send("messages", [{"id": "1", "text": "more about pinkxc"}])
    page = visit(serve())
    expect(page.locator(".choice")).to_have_count(9)
    expect(page.locator(".choice bdi").first).to_have_text("pink_c")
    press(page, "/")
    expect(page.get_by_role("option")).to_have_count(77)
    page.keyboard.type("k gre")
    found = page.locator("#options bdi").all_text_contents()
    assert sorted(found[:2]) == ["green_k", "grey_k"] and found[2:] == ["k gre"]  # a new class
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    has_labels(pipeline, {"1": found[1]})


def test_fixed_classes_are_offered_from_the_start_and_no_others(pipeline, serve, visit):
    pipeline.configure(model={"labels": ["Spam", "Ham"]})
    pipeline.learn()
    pipeline.send("messages", MESSAGES[:2])
    page = visit(serve())
    expect(page.locator(".choice bdi")).to_have_text(["Spam", "Ham"])
    name_class(page, "other")
    expect(page.get_by_text("No class is like that")).to_be_visible()
    page.keyboard.press("Escape")
    has_labels(pipeline, {press(page, "2"): "Ham"})


def test_two_people_never_get_the_same_message(pipeline, serve, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", MESSAGES[:8])
    http = serve()
    pages = [visit(http), visit(http)]
    seen = [press(page, key) for key in "111s" for page in pages]
    assert sorted(seen) == [message["id"] for message in MESSAGES[:8]]
    has_labels(pipeline, dict.fromkeys(seen[:6], "billing"))
    pages[0].get_by_role("button", name="Show them anyway").click()
    assert {press(pages[0], "2"), press(pages[0], "2")} == set(seen[6:])


def test_examples_are_searched_filtered_corrected_and_retracted(pipeline, taught, visit):
    pipeline.send("feedback", [{"id": "x", "text": "Ärger *", "label": "praise", "by": "team-a"}])
    has_labels(pipeline, {"x": "praise"})
    page = visit(taught, "/examples")
    rows = page.locator(".rows > li")
    expect(rows).to_have_count(30)
    page.get_by_role("link", name="Older").click()
    expect(page.get_by_text("Back to the newest")).to_be_visible()
    page.get_by_label("Class", exact=True).first.select_option("praise")
    expect(page.locator(".class")).to_have_text(["praise"] * 30)
    page.get_by_label("Labeller").select_option("team-a")
    expect(rows).to_have_count(1)
    page.goto("/examples")
    page.keyboard.press("/")
    page.keyboard.type("äRGER *\n")
    expect(page.locator(".rows mark")).to_have_text(["Ärger", "*"])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.keyboard.type("billing\n")
    expect(page.locator(".class")).to_have_text("billing")
    assert examples(pipeline)["x"]["label"] == "billing"
    for action, label in ("Undo", "praise"), ("Retract", None), ("Undo", "praise"):
        click(page.get_by_role("button", name=action))
        has_labels(pipeline, {"x": label})
    assert examples(pipeline)["x"]["by"] == "team-a"
    page.goto("/examples?search=nothing+like+it")
    expect(page.get_by_text("No example matches")).to_be_visible()


def test_a_likely_mistake_is_listed_and_mended_with_one_click(pipeline, taught, visit):
    wrong = "I was charged twice, and the invoice total looks wrong, what is this extra fee"
    pipeline.send("feedback", [{"id": "x", "text": wrong, "label": "praise"}])
    has_labels(pipeline, {"x": "praise"})
    page = visit(taught, "/examples?suspect=true")
    first = page.locator(".rows > li").first
    expect(first).to_contain_text("Looks like billing")
    first.get_by_role("button", name="Change it").click()
    has_labels(pipeline, {"x": "billing"})


def test_try_answers_as_the_text_is_typed_and_stores_nothing(pipeline, taught, visit):
    page = visit(taught, "/try")
    page.get_by_label("A message").press_sequentially("my parcel never arrived")
    expect(page.locator(".text")).to_have_text("my parcel never arrived")
    expect(page.locator("#label")).to_have_text("delivery")
    expect(page.locator(".text .for", has_text="parcel")).to_be_visible()
    expect(page.locator("#probabilities li")).to_have_count(4)
    assert len(pipeline.records("messages")) == len(MESSAGES)


def test_markup_in_any_field_stays_text(pipeline, serve, visit):
    label = MARKUP[:44].lower()
    hostile = {"id": MARKUP, "text": MARKUP, "headers": MARKUP}
    pipeline.learn(*TAUGHT[:20], hostile | {"id": f"{MARKUP}!", "label": label, "by": MARKUP[:44]})
    pipeline.score(hostile | {"text": f"more {MARKUP}"})
    page = visit(serve())
    expect(page.locator(".text")).to_have_text(f"more {MARKUP}")
    assert shown(page) == MARKUP
    assert page.locator("main :is(img, script)").count() == 0
    for screen in "/overview", "/examples?" + urlencode({"search": MARKUP}), "/try":
        page.goto(screen)
        if screen == "/try":
            page.get_by_label("A message").fill(MARKUP)
        expect(page.locator("main :is(bdi, .class)", has_text=label).first).to_be_visible()
        assert page.locator("main :is(img, script)").count() == 0


def test_no_screen_is_wider_than_a_phone(pipeline, serve, visit):
    long = {"id": "i" * 200, "text": "w" * 3000, "label": "l" * 60, "by": "b" * 60}
    pipeline.learn(*TAUGHT, long, {"text": TAUGHT[0]["text"] + " so", "label": long["label"]})
    pipeline.score({"id": "j" * 200, "text": "w" * 3000 + " more"})
    phone = {"viewport": {"width": 340, "height": 700}, "has_touch": True, "color_scheme": "dark"}
    page = visit(serve(), **phone)
    page.locator(".choice").first.tap()
    page.get_by_role("button", name="Undo").tap()
    expect(page.locator(".badge")).to_have_text("undone")
    for screen in [None, *SCREENS[1:]]:
        if screen:
            page.goto(screen)
            expect(page.get_by_text("Looking…")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, screen


@pytest.mark.parametrize("has_touch", [True, False])
def test_a_narrow_screen_does_not_break_the_names_of_the_classes(taught, visit, has_touch):
    page = visit(taught, viewport={"width": 340, "height": 700}, has_touch=has_touch)
    shown(page)
    heights = [name.bounding_box()["height"] for name in page.locator(".choice bdi").all()]
    assert len(heights) == len(CLASSES) and max(heights) < 32  # one line each


def test_with_a_model_file_try_works_and_the_other_screens_say_why_not(serve, visit):
    classifier = TextClassifier()
    classifier.learn_many(*zip(*PAIRS, strict=True))
    page = visit(serve(learner=False, load_model=lambda: classifier.model))
    page.get_by_label("A message").fill("I was charged twice")
    expect(page.locator("#label")).to_have_text("billing")
    for screen in SCREENS[:-1]:
        page.goto(screen)
        expect(page.get_by_text("This server has a fixed model")).to_be_visible()
