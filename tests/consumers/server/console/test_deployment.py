"""The console behind a real nginx, on a real Kafka, and with many labels."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import pytest
from playwright.sync_api import expect

from consumers.server.console.cache import ConsoleCache
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import ROOT, Pipeline
from tests.consumers.server.console.support import (
    MESSAGES,
    TAUGHT,
    all_saved,
    click,
    examples,
    has_labels,
    needs,
    press,
    shown,
)
from tests.consumers.server.support import served
from tests.kafka.server import free_ports

NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {location}
    }}
}}"""
[MANUALS_LOCATION] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/console.md").read_text(), re.S)


@pytest.fixture
def behind_nginx(tmp_path):
    """Put a server behind nginx with TLS, and return the console's address there."""
    nginx, openssl = needs("nginx", "/usr/sbin/nginx"), needs("openssl")
    certificate = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run([openssl, *certificate.split()], cwd=tmp_path, check=True, capture_output=True)
    with ExitStack() as stack:

        def start(http, location=MANUALS_LOCATION):
            [port], config = free_ports(1), tmp_path / "nginx.conf"
            location = location.replace(":8080", f":{http.base_url.port}")
            config.write_text(NGINX.format(port=port, location=location))
            command = [nginx, "-p", tmp_path, "-c", config, "-e", "stderr"]
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)
            # nginx writes this file once it is listening.
            until(lambda: process.poll() is not None or Path(tmp_path, "nginx.pid").exists(), 30)
            assert process.poll() is None
            return f"https://labels.localhost:{port}/labels/"

        yield start


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def use_every_screen(pipeline, page):
    page.goto("review")
    undone, _, kept = press(page, "1"), press(page, "u"), press(page, "2")
    expect(page.locator(".badge")).to_have_text(["saved", "undone"])
    assert undone == kept and examples(pipeline)[kept]["label"] == "delivery"
    page.get_by_role("link", name="Examples").click()
    expect(page.locator(".rows .id").first).to_have_text(kept)
    for button, label in ("Retract", "no label"), ("Undo", "delivery"):
        click(page.get_by_role("button", name=button).first)
        expect(page.locator(".class").first).to_have_text(label)
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("It is working")
    page.get_by_role("link", name="7 days").click()
    expect(page.locator("#messages dd").first).to_have_text(str(len(MESSAGES)))
    page.get_by_role("link", name="Try").click()
    page.get_by_label("A message").fill("my parcel never arrived")
    expect(page.locator("#label")).to_have_text("delivery")


def test_behind_nginx_with_the_manuals_lines(pipeline, serve, behind_nginx, visit):
    pipeline.learn(*TAUGHT)
    pipeline.score(*MESSAGES)
    url = behind_nginx(serve(token="a sécret&1", allowed_hosts=["labels.localhost"]))
    page = visit(url, "examples?label=praise")
    sign_in(page, "wrong")
    expect(page.get_by_text("not this server's token")).to_be_visible()
    sign_in(page, "a sécret&1")
    expect(page).to_have_url(f"{url}examples?label=praise")
    expect(page.locator("header")).to_have_css("display", "flex")
    [cookie] = page.context.cookies()
    assert (cookie["path"], cookie["secure"]) == ("/labels", True)
    use_every_screen(pipeline, page)
    page.goto("overview/")
    expect(page).to_have_url(f"{url}overview")
    page.get_by_role("button", name="Sign out").click()
    page.goto("review")
    expect(page).to_have_url(f"{url}login?next=review")


def test_behind_nginx_with_its_default_host(pipeline, taught, behind_nginx, visit):
    page = visit(behind_nginx(taught, re.sub("proxy_set_header Host.*", "", MANUALS_LOCATION)))
    has_labels(pipeline, {press(page, "1"): "billing"})


def test_a_host_that_is_not_listed_is_named_with_the_setting(serve, behind_nginx, visit):
    page = visit(behind_nginx(serve()))
    expect(page.locator("main")).to_contain_text("labels.localhost is not in server.allowed_hosts")


def test_signing_in_to_one_console_leaves_another_signed_in(serve, visit):
    first, second = serve(token="first"), serve(token="second", learner=False)
    page = visit(first, "/try")
    page.allowed.append(str(second.base_url))
    sign_in(page, "first")
    page.get_by_label("A message").wait_for()
    page.goto(f"{second.base_url}/login?next=//elsewhere.localhost")
    sign_in(page, "second")
    expect(page).to_have_url(f"{second.base_url}/")
    page.goto("/try")
    expect(page.get_by_label("A message")).to_be_visible()


def test_messages_come_while_the_labels_are_still_being_read(pipeline, serve, visit, monkeypatch):
    apply, may_finish = ConsoleCache._apply, Event()

    monkeypatch.setattr("consumers.server.console.cache._ENTRIES_AT_ONCE", 2)
    monkeypatch.setattr(ConsoleCache, "_apply", lambda *a: (may_finish.wait(0.2), apply(*a)))
    pipeline.learn(*TAUGHT)
    pipeline.send("messages", [*({"text": one["text"]} for one in TAUGHT), MESSAGES[0]])
    http = serve()
    page = visit(http)
    assert press(page, "1") == "m0"
    assert http.post("/console/examples", json={}).json()["reason"] == "loading"
    may_finish.set()
    expect(page.get_by_text("All done")).to_be_visible()
    expect(page.locator(".badge")).to_have_text("saved")


def test_on_kafka_with_several_partitions_and_an_outage(own_kafka, prefix, tmp_path, visit):
    options = {"topics": {"partitions": 3}, "kafka": {"connect_timeout_s": 3}}
    with Pipeline(own_kafka.address, None, prefix, tmp_path, **options) as pipeline:
        pipeline.learn(*TAUGHT)
        pipeline.send("messages", MESSAGES, keys=[one["id"].encode() for one in MESSAGES])
        pipeline.score()
        assert all(pipeline.broker.ends(pipeline.topics.labels).values())
        with served(pipeline) as http:
            page = visit(http)
            use_every_screen(pipeline, page)
            overview = visit(http, "/overview")
            page.goto("review")
            shown(page)
            own_kafka.kill()
            undone, *_, kept = (press(page, key) for key in "1us3")
            expect(page.locator("#notice")).to_contain_text("Still saving 3 changes. The")
            headline = overview.get_by_role("heading", level=1)
            expect(headline).to_have_text(re.compile("broker cannot be reached|out of date"))
            own_kafka.start()
            page.set_default_timeout(120_000)
            all_saved(page)
            expect(page.locator(".badge")).to_have_text(["saved", "undone"])
            expect(headline).to_have_text("It is working", timeout=120_000)
            has_labels(pipeline, {undone: None, kept: "praise"})
