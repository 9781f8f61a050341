"""One Apache Kafka node on loopback, for tests, benchmarks and fault runs.

with LocalKafka() as kafka:
    connect(kafka.address)
"""

import atexit
import base64
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.kafka.jars import Unavailable, classpath

_SMALL_JAVA = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_LOGGING = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties')}"
# What lets failure tests use time-outs of a second or two.
QUICK_FAILURES = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
}
SINGLE_NODE = {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}
_PROTOCOLS = ",".join(f"{n}:{n}" for n in ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL", "SSL"))
_START_TIMEOUT_S = 120


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [sock.getsockname()[1] for sock in sockets]
    for sock in sockets:
        sock.close()
    return ports


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


@cache
def quick_java():
    """Java's options for starting sooner, and taking less of a small machine.

    They name an archive of a broker's classes, which halves the time to start. A broker is run to
    make it, once for each version of Java and Kafka.
    """
    jars = Path(classpath()).parent
    version = zlib.crc32(subprocess.run(["java", "-version"], capture_output=True).stderr)
    archive = jars.with_name(f"{jars.name}-{version:08x}.jsa")
    if not archive.exists():
        draft = archive.with_suffix(f".{uuid.uuid4().hex}")
        options = (*_SMALL_JAVA, f"-XX:ArchiveClassesAtExit={draft}")
        # Not every Java can make an archive, and one that is missing is passed over.
        with suppress(RuntimeError, OSError), LocalKafka(java_options=options) as kafka:
            kafka.stop()
            draft.replace(archive)
    return (*_SMALL_JAVA, f"-XX:SharedArchiveFile={archive}")


class LocalKafka:
    """`stop` and `kill` keep the data and the port for another `start`; `close` deletes it.

    `java_options` are by default those of `quick_java`. A benchmark should pass `()`.
    """

    def __init__(self, properties=None, *, format_options=(), java_options=None, cluster_id=None):
        java_options = quick_java() if java_options is None else java_options
        self.java = ["java", "-Xmx768m", _LOGGING, *java_options, "-cp", classpath()]
        self._format_options = [f"--cluster-id={cluster_id or new_cluster_id()}", *format_options]
        self.folder = Path(tempfile.mkdtemp(prefix="stream-nb-kafka-"))
        self.log_file = self.folder / "kafka.log"
        self.process = None
        self.address, self.controller_address = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller_address}",
            "listener.security.protocol.map": f"CONTROLLER:PLAINTEXT,{_PROTOCOLS}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.controller_address}",
            "log.dirs": (self.folder / "data").as_posix(),
            "auto.create.topics.enable": "false",
            # After a kill, the broker must outwait its own old registration.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "metadata.max.idle.interval.ms": 0,  # or an idle node writes to disk twice a second
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            **SINGLE_NODE,
            **QUICK_FAILURES,
            **(properties or {}),
        }
        atexit.register(self.close)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def start(self):
        config = self.folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        if not (self.folder / "data").exists():
            self._format(config)
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*self.java, "kafka.Kafka", config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
            )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while "Kafka Server started" not in (log := self.log_file.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{log[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.close)

    def _format(self, config):
        command = [*self.java, "kafka.tools.StorageTool", "format"]
        command += ["--config", config, *self._format_options]
        done = subprocess.run(command, capture_output=True, text=True)
        if "UnsupportedClassVersionError" in done.stderr:
            raise Unavailable("Kafka needs Java 17 or later")
        if done.returncode:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{done.stdout}{done.stderr}")
