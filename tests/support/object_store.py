"""A local S3 server, behind the fixture `bucket`."""

import logging
import os
import uuid
from functools import cache
from typing import NamedTuple

import pytest

KEY, SECRET, REGION = "dummy-key-id", "dummy-Secret+4711", "us-east-1"


class Bucket(NamedTuple):
    name: str
    endpoint: str
    client: object  # boto3's, to see the bucket independently of Arrow

    def url(self, key):
        """A URL that holds the credentials, which must never be shown."""
        return f"s3://{KEY}:{SECRET}@{self.name}/{key}?region={REGION}&scheme=http&endpoint_override={self.endpoint}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=bytes(content))

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        return [item["Key"] for item in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]


@cache
def _endpoint():
    """One server, on loopback, whose thread ends with the process."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    return f"127.0.0.1:{server.get_host_and_port()[1]}"


@pytest.fixture
def bucket(monkeypatch):
    """A new, empty bucket. The environment leads plain `s3://NAME/...` URLs there, in subprocesses too."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_REGION": REGION,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    endpoint = _endpoint()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}")
    client = pytest.importorskip("boto3").client("s3", endpoint_url=f"http://{endpoint}")
    name = f"test-{uuid.uuid4().hex[:12]}"
    client.create_bucket(Bucket=name)
    return Bucket(name, endpoint, client)
