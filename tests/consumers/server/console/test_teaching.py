"""Themes, machines' labels, precision and `monitor.by`, on the screens."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from consumers.server.console.pages import _percent
from consumers.times import now_ms
from tests.consumers.server.console.support import (
    MESSAGES,
    PAIRS,
    TAUGHT,
    all_saved,
    examples,
    has_labels,
    press,
)
from tests.consumers.teacher.stand_in import TOKENS, standing_in

ENDINGS = ["today", "again", "somehow", "abroad", "twice", "at noon", "outside", "by post"]
WALLETS = [
    {"id": f"w{n}", "text": f"{start} crypto wallet {ending}"}
    for n, (start, ending) in enumerate((s, e) for s in ("my", "one", "whose") for e in ENDINGS)
]


def test_a_theme_is_given_a_class_together_and_undone_together(pipeline, serve, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", [*MESSAGES[:200], *WALLETS])
    page = visit(serve())
    page.locator("#themes button", has_text="wallet").click()
    boxes = page.locator("#members input")
    boxes.first.uncheck()
    odd, taken, *ids = (box.get_attribute("aria-label").split()[-1] for box in boxes.all())
    pipeline.send("feedback", [{"id": taken, "label": "praise", "by": "desk"}])
    expect(page.locator("#members")).to_contain_text("Labelled “praise” by desk")
    expect(page.locator("#give span")).to_have_text(f"Give these {len(ids)} a class")
    assert Axe().run(page).response["violations"] == []
    page.keyboard.type("1/crypto\n\n")  # the number is not for the message that is out of sight
    all_saved(page)
    given = {id: e["label"] for id, e in examples(pipeline).items() if not id.startswith("t")}
    assert len(ids) > 5 and given == dict.fromkeys(ids, "crypto") | {taken: "praise"}
    press(page, "u")
    has_labels(pipeline, dict.fromkeys([odd, *ids]) | {taken: "praise"})


def test_a_machines_labels_are_marked_and_spot_checked_fairly(pipeline, serve, visit):
    sure = "I was charged twice, and the invoice total looks wrong"
    texts = {f"x{n}": f"{sure} {ending}" for n, ending in enumerate(ENDINGS)}
    pipeline.send("messages", [{"id": id, "text": text} for id, text in texts.items()])
    teachers = {"label": "praise", "machine": True, "by": "teacher"}
    pipeline.learn(*TAUGHT, *({"id": id} | teachers for id in list(texts)[:1]))
    pipeline.learn(*({"id": id, "label": "billing"} for id in list(texts)[1:]))
    http = serve()
    page = visit(http, "/examples?by=teacher")
    expect(page.locator(".by")).to_have_text("teacher (a machine)")
    assert http.post("/v1/predict", content=texts["x0"]).json()["label"] == "praise"
    assert {http.get("/v1/review").json()[0]["label"] for _ in range(4)} == {"billing"}
    page.goto("/review")
    page.get_by_role("button", name="Show them anyway").click()
    expect(page.locator("#why")).to_contain_text("Spot check")
    expect(page.locator("#taken")).to_contain_text("Labelled “praise” by teacher (a machine)")
    has_labels(pipeline, {press(page, "1"): "billing"})
    assert examples(pipeline)["x0"]["predicted"] == "billing"


def test_overview_gives_one_brands_week_and_the_precision(pipeline, serve, visit):
    def figure(tile):
        return page.locator(f"#{tile} dd").first

    pipeline.configure(model={"precision": 0.9}, monitor={"by": "brand"})
    pipeline.learn(*TAUGHT[:20])
    page = visit(serve(), "/overview")
    expect(page.locator(".summary", has_text="The model is giving no labels")).to_be_visible()
    pipeline.send("feedback", [{"text": text, "label": label} for text, label in PAIRS[20:]])
    expect(figure("learned")).to_have_text(str(len(PAIRS)))
    known = [{"text": "my parcel never arrived", "brand": b} for b in ["north"] * 3 + ["south"] * 6]
    pipeline.score(*known, {"text": "parcel volcano nebula quartz saxophone", "brand": "north"})
    page.get_by_role("link", name="7 days").click()
    expect(figure("unfamiliar")).to_have_text("10%")
    page.get_by_label("brand").select_option("north")
    page.get_by_role("button", name="Show").click()
    for tile, text in {"messages": "4", "answered": "75%", "unfamiliar": "25%"}.items():
        expect(figure(tile)).to_have_text(text)
    expect(page.locator("#messages")).to_contain_text("7 days")
    measured = pipeline.status()["precision"]["measured"]
    expect(figure("precision")).to_have_text(_percent(measured) if measured else "–")
    expect(page.locator("#precision")).to_contain_text("the target is 90%")
    page.goto("/try")
    page.get_by_label("A message").fill("parcel volcano nebula quartz saxophone")
    expect(page.locator(".verdict")).to_contain_text("unlike its examples")


def test_overview_gives_the_teachers_share_and_calls(pipeline, serve, visit, monkeypatch):
    with standing_in(lambda text: text[0]) as teacher:
        asked = {
            "classes": {"a": "first", "b": "second"},
            "calls_per_day": 5,
        }  # each start takes one
        pipeline.configure(teacher=teacher.settings | asked)
        pipeline.send("messages", [{"id": text, "text": text} for text in ("a one", "b two")])
        pipeline.command("run", "--until-idle")
        pipeline.learn({"id": "a one", "label": "b"})
        page = visit(serve(), "/overview")
        headline = page.get_by_role("heading", level=1)
        expect(headline).to_have_text("It is working")
        expect(page.locator("#taught dd").first).to_have_text("100%")
        calls = ["3", f"of 5 allowed, using {3 * TOKENS:,} tokens"]
        expect(page.locator("#calls dd")).to_have_text(calls)
        expect(page.locator("#overruled dd").first).to_have_text("100%")

        pipeline.score({"text": "a three"}, {"text": "b four"})
        monkeypatch.setattr("consumers.server.console.pages.now_ms", lambda: now_ms() + 130_000)
        page.reload()
        expect(headline).to_have_text("Messages have waited too long for the teacher")
        pipeline.command("teacher", "--until-idle")
    page.reload()
    expect(headline).to_have_text("The teacher's calls for today are spent")
    expect(page.locator("#taught dd").first).to_have_text("75%")
