import re

from consumers.cli.demo.sample import sample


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
