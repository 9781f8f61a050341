"""People who are not engineers can read every screen."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.consumers.server.console.support import MESSAGES, TAUGHT, has_labels, press, shown

HEAD = (
    "From: =?utf-8?q?Zo=C3=AB?= <zoe@shop.example>\nTo: desk@mail.example.org\n"
    "Date: Tue, 5 May 2026 10:00:00 +0000\nMessage-ID: <1@shop.example>\n"
)
LONG_MAIL = f"{HEAD}Subject: Late parcel\nContent-Type: text/html\n\n" + "<p>Still waiting</p>" * 60
IMAGE_MAIL = f"{HEAD}Content-Type: image/png\nContent-Transfer-Encoding: base64\n\niVBORw0KGgo="


def test_a_mail_has_its_sender_subject_and_paragraphs_and_scrolls_by_key(pipeline, serve, visit):
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", [LONG_MAIL.encode()])
    page = visit(serve())
    about = ["Zoë <zoe@shop.example>", "desk@mail.example.org", "Tue, 5 May 2026 10:00:00 +0000"]
    expect(page.locator(".envelope dd")).to_have_text(about)
    expect(page.locator(".subject")).to_have_text("Late parcel")
    expect(page.locator(".text p", has_text="Still waiting")).to_have_count(60)
    assert "from:" not in page.locator("main").inner_text()
    press(page, "PageDown")
    assert page.locator(".text").evaluate("(text) => text.scrollTop") > 100
    has_labels(pipeline, {press(page, "2"): "delivery"})

    pipeline.send("messages", [IMAGE_MAIL.encode()])  # with the same Message-ID
    expect(page.get_by_text("This message has no text")).to_be_visible()
    expect(page.locator(".envelope")).to_contain_text("image/png")
    page.goto("/examples?search=waiting+still")
    expect(page.locator(".envelope dd")).to_have_text(["zoe@shop.example", about[1]])
    expect(page.locator(".subject")).to_have_text("Late parcel")


def test_try_gives_evidence_in_words_and_reads_as_the_pipeline_does(taught, visit):
    page = visit(taught, "/try")
    typed = page.get_by_label("A message")
    typed.fill("Parcels never arrived")
    expect(page.locator("#evidence li")).to_contain_text(["For delivery", "Parcels"])
    assert all(q in "Parcels never arrived" for q in page.locator("q").all_text_contents())

    typed.fill('{"id": 7, "amount": 12}')
    expect(page.locator("#refused")).to_contain_text("no text")
    expect(page.locator("#answer")).to_be_hidden()
    for body in "Café fermé", "Café שלום":
        typed.fill(f"\n{HEAD}Subject: Hi\nContent-Type: text/plain; charset=iso-8859-1\n\n{body}")
        expect(page.locator(".text p")).to_have_text(["Hi", body])

    lines = {
        "Re: החבילה לא הגיעה, תודה": "rtl",
        "@shop_help أين طلبي؟ https://a.example/x": "rtl",
        "iPhone לא עובד אצלי": "rtl",
        "They wrote שלום on the box": "ltr",
    }
    typed.fill("\n".join(["hello", *lines]))
    expect(page.locator(".text p")).to_have_text(["hello", *lines])
    directions = page.locator(".text p").evaluate_all("(all) => all.map((line) => line.dir)")
    assert directions == ["ltr", *lines.values()]


def test_a_wrong_address_gives_a_page_that_leads_back(taught, visit):
    page = visit(taught, "/no/such/page")
    expect(page.get_by_text("There is no page at this address")).to_be_visible()
    page.get_by_role("link", name="Go to the console").click()
    shown(page)


@pytest.mark.parametrize(("colours", "width"), [("light", 1200), ("dark", 360)])
def test_no_screen_has_a_fault_of_accessibility(pipeline, serve, visit, colours, width):
    pipeline.learn(*TAUGHT)
    pipeline.score(*MESSAGES[:20], {"id": "bare"})
    size = {"width": width, "height": 800}
    page = visit(serve(token="a", banner="Welcome"), color_scheme=colours, viewport=size)
    faults = []

    def check(ready):
        page.locator(ready).first.wait_for()
        for fault in Axe().run(page).response["violations"]:
            faults.append((page.url, fault["id"], [node["html"] for node in fault["nodes"]][:3]))

    check("#token")
    page.keyboard.type("a\n")
    press(page, "1")
    check(".badge.saved")
    press(page, "/")
    check("#options li")
    for screen, ready in (
        ("overview", ".key"),
        ("examples?suspect=true", ".doubt"),
        ("nowhere", "a"),
    ):
        page.goto(screen)
        check(ready)
    page.goto("try")
    page.get_by_label("A message").fill(LONG_MAIL)
    check("#evidence li")
    assert faults == []
