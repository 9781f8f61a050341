import logging
import re
from contextlib import ExitStack

import pytest

from tests.consumers.server.support import EXAMPLES, served


@pytest.fixture
def serve(pipeline, caplog):
    """Start a server on the embedded broker, with a learner unless told otherwise."""
    caplog.set_level(logging.INFO, "consumers")
    with ExitStack() as stack:

        def start(**options):
            client = stack.enter_context(served(pipeline, **options))
            client.spamd = (re.findall(r"spamd's protocol at (\S+)", caplog.text) or [None])[-1]
            return client

        yield start


@pytest.fixture
def http(pipeline, serve):
    pipeline.learn(*EXAMPLES)
    return serve()
