"""Models on S3."""

import pytest
import requests
from moto.server import ThreadedMotoServer

import batchinfer
from batchinfer import ModelError
from tests.formats.cases import read_cases


@pytest.fixture(scope="module")
def uri():
    """Gives the URI of a key, with the server's address and a password in it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    host = "{}:{}".format(*server.get_host_and_port())
    requests.put(f"http://{host}/models", timeout=60).raise_for_status()
    yield lambda key: f"s3://me:hunter2@models/{key}?region=us-east-1&scheme=http&endpoint_override={host}"
    server.stop()


@pytest.mark.parametrize(("name", "layout", "ending"), [("checkpoint", "fluid", ""), ("pir", "pir", "/model")])
def test_saved_to_and_loaded_from_a_bucket(made, uri, name, layout, ending):
    (case,) = read_cases(made / name)
    written = batchinfer.prune(made / name, uri(name), fetches=list(case.fetches), layout=layout)
    case.check(batchinfer.load(uri(name + ending)).predict(case.feeds))
    assert "hunter2" not in str([written, batchinfer.inspect(uri(name))])
    with pytest.raises(ModelError, match="already exists"):
        batchinfer.prune(uri(name), uri(name))


def test_a_missing_model_is_named_without_the_password(uri):
    with pytest.raises(ModelError, match="no model at s3://models/absent:"):
        batchinfer.load(uri("absent"))
