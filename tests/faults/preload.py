"""What every consumer of the fault run would otherwise spend its first second on."""

import gc
from importlib import import_module

from consumers.journal import entries
from stream_nb import TextClassifier
from tests.faults.workload import ENTRIES_IN_A_COMMIT

for module in (
    "cli",
    "scorer",
    "rescorer",
    "teacher.service",
    "learner.service",
    "supervisor",
    "brokers.kafka.confluent",
    "brokers.kafka.kafka_python",
):
    import_module(f"consumers.{module}")
import_module("openai.resources.chat")
entries.COMMIT_ENTRIES = ENTRIES_IN_A_COMMIT
TextClassifier().learn_one("load the compiled code", "now")
gc.freeze()
