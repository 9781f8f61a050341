"""Every example in the manual runs, and every link leads somewhere."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from consumers.cli.demo.sample import sample
from consumers.settings import Settings
from stream_nb.settings import ModelSettings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
by_name = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# These run the tests themselves, or need the benchmarks' data.
NOT_RUN = re.compile(r"uv run .*(pytest|tests\.faults|benchmarks)")
# What a page takes as done already.
BEFORE = {
    "evaluation.md": "stream-nb send feedback mail; stream-nb send messages tweets.csv new.jsonl\n"
    "stream-nb run --until-idle\n"
    "stream-nb send feedback tweets.csv; stream-nb run --until-idle",
    "operating.md": "stream-nb send feedback more.jsonl",
}
FILL_IN = """python -c "
import csv
rows = list(csv.DictReader(open('to-label.csv', encoding='utf-8-sig')))
out = csv.DictWriter(open('to-label.csv', 'w', encoding='utf-8'), list(rows[0]))
out.writeheader(); out.writerows(row | {'label': 'praise'} for row in rows)"
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def folder(tmp_path):
    """The files that the examples name."""
    with (tmp_path / "tweets.csv").open("w", newline="") as file:
        rows = [(number, *pair) for number, pair in enumerate(sample(200), 100)]
        csv.writer(file).writerows([("id", "text", "label"), *rows])
    (tmp_path / "new.jsonl").write_text(json.dumps({"id": "17", "text": "my parcel is late"}))
    (tmp_path / "more.jsonl").write_text(json.dumps({"text": "hello", "label": "praise"}))
    (tmp_path / "other.toml").write_text("[model]\nmin_confidence = 0.999")
    for name in "mail/ham/1.eml", "mail/spam/2.eml", "message.eml":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"From: a@example.org\nSubject: {name}\n\nHello\n")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    return tmp_path


@by_name
def test_examples(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for code in blocks(page, "python"):
        exec(code, {})
    for config in blocks(page, "toml"):
        Settings.of(**tomllib.loads(config))

    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    script = "\n".join(line.removeprefix("uv run ") for line in lines if not NOT_RUN.match(line))
    script = script.replace(
        "stream-nb send feedback to-label", FILL_IN + "stream-nb send feedback to-label"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STREAM_NB_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    command = ["bash", "-euxo", "pipefail", "-c", f"{BEFORE.get(page.name, '')}\n{script}"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


@by_name
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_every_setting_is_documented():
    def names(model):
        for name, field in model.model_fields.items():
            yield from (
                names(field.annotation) if hasattr(field.annotation, "model_fields") else [name]
            )

    manual = "".join(page.read_text() for page in PAGES)
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    assert {*names(Settings), *names(ModelSettings)} - documented == set()
