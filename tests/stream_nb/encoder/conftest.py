import pytest

from tests.stream_nb.encoder.tiny import make_encoder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"))
