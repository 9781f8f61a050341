"""Apache Kafka's own jars, resolved once through Maven into the user's cache folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# Not 4.4.0, which drops a transaction's marker if its partition has no leader at that moment. After
# a crash of a lone broker, aborted records then joined their producer's next commit.
VERSION = os.environ.get("STREAM_NB_TEST_KAFKA_VERSION", "4.2.1")
_LOG4J = "2.25.5"
_ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", VERSION),
    ("org.apache.logging.log4j", "log4j-slf4j-impl", _LOG4J),
    ("org.apache.logging.log4j", "log4j-api", _LOG4J),
    ("org.apache.logging.log4j", "log4j-core", _LOG4J),
]


class Unavailable(Exception):
    """This machine cannot run a broker. The message says why."""


def classpath():
    if not shutil.which("java"):
        raise Unavailable("Java 17 or later is not installed")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stream-nb"
    folder = cache / f"kafka-{VERSION}"
    if not folder.exists():
        _download(folder)
    return str(folder / "*")


def _download(folder):
    maven = shutil.which("mvn")
    if not maven:
        raise Unavailable("Maven is not installed, so Kafka's jars cannot be fetched")
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, name, version in _ARTIFACTS
    )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        Path(work, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
            "<artifactId>kafka</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
        done = subprocess.run([maven, "-q", "-B", *goal], cwd=work, capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"Maven could not fetch Kafka {VERSION}: {done.stdout[:400]}")
        try:
            Path(work, "libs").rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another run got there first
                raise
