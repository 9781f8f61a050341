import re
import signal

import httpx

from consumers.cli.demo.sample import sample
from tests.consumers.brokers.support import until


def accuracies(output):
    first, last = re.search(r"went from (\d+)% .* to (\d+)%", output).groups()
    return int(first), int(last)


def test_it_learns_and_leaves_nothing_behind(pipeline, tmp_path, monkeypatch):
    for name in "work", "temporary":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    output = pipeline.command("demo").stdout
    first, last = accuracies(output)
    assert first < 60 and last > 85
    assert "synthetic and model-labelled" in output and "800 labelled" in output
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["temporary", "work"]


def test_a_long_file_sorted_by_label_is_sampled_from_end_to_end(pipeline, monkeypatch):
    monkeypatch.setattr("consumers.cli.demo.run._MAX_EXAMPLES", 300)
    rows = [{"text": "no clue", "label": "abcd"[n // 500]} for n in range(2000)]
    output = pipeline.command("demo", pipeline.file("sorted.jsonl", rows)).stdout
    assert "300 labelled" in output and max(accuracies(output)) < 50


def test_on_kafka_with_a_file(pipeline, kafka_address, prefix):
    from kafka import KafkaAdminClient

    file = pipeline.file("own.jsonl", [{"text": t, "label": y} for t, y in sample(250)])
    output = pipeline.command("demo", file, "--broker", kafka_address, "--prefix", prefix).stdout
    first, last = accuracies(output)
    assert first < last and "250 labelled" in output
    with KafkaAdminClient(bootstrap_servers=kafka_address) as admin:
        assert prefix not in str([admin.list_topics(), admin.list_groups()])


def test_it_serves_the_console_on_live_traffic_until_interrupted(pipeline):
    temporary = pipeline.folder / "temporary"
    temporary.mkdir()
    environment = pipeline.environment() | {"TMPDIR": str(temporary)}
    demo = pipeline.spawn("demo", "--serve", "--port", "0", popen={"env": environment})
    demo.says("Ctrl-C")
    url = re.search(r"http://\S+", demo.log)[0]
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        until(lambda: "spot checks. The band" in http.get("/overview").text, 60)

        def newest():
            return max(int(item["id"]) for item in http.get("/v1/review?limit=1000").json())

        first = newest()
        until(lambda: newest() > first, 60)
    assert demo.stop(signal.SIGINT) == 0 and list(temporary.iterdir()) == []


def test_server_flags_need_serve(pipeline):
    assert "need --serve" in pipeline.command("demo", "--spamd", "0", code=1).stderr
