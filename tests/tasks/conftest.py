import pytest

from tests import tiny


@pytest.fixture(scope="session")
def mlp(tmp_path_factory):
    return tiny.mlp(tmp_path_factory.mktemp("mlp"), features=4, outputs=3)


@pytest.fixture(scope="session")
def bag(tmp_path_factory):
    return tiny.bag(tmp_path_factory.mktemp("bag"), vocabulary=50)
