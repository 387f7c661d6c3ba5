"""Paths and URLs lead to their files, and credentials are never shown."""

import traceback

import pytest

from gpuforest.io.urls import is_url, redacted, resolve_location
from tests.support.object_store import SECRET


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:secret@bucket/a.csv", "s3://***@bucket/a.csv"),
        ("s3://key:se/cr@et+@bucket/a.csv", "s3://***@bucket/a.csv"),
        ("s3:/key:secret@bucket/a.csv", "s3:/***@bucket/a.csv"),  # after `Path`
        ("No 'gs://token@b/x', nor tcp://u:p@h:1.", "No 'gs://***@b/x', nor tcp://***@h:1."),
        ("'abfs://c/x?sv=1&sig=secret': gone", "'abfs://c/x?sv=***&sig=***': gone"),
        ("s3://b/x?region=r&token=secret&scheme=http", "s3://b/x?region=r&token=***&scheme=http"),
        ("s3://b/x?endpoint_override=u%3Asecret%40h", "s3://b/x?endpoint_override=***"),
        ("s3://b/to@x.csv and C:/a@b, or what?a=1", "s3://b/to@x.csv and C:/a@b, or what?a=1"),
    ],
)
def test_credentials_are_hidden(text, shown):
    assert redacted(text) == shown


def test_local_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a b%20?.csv").write_text("x")
    for location in ("a b%20?.csv", tmp_path / "a b%20?.csv", (tmp_path / "a b%20?.csv").as_uri()):
        filesystem, path = resolve_location(location)
        assert filesystem.open_input_stream(path).read() == b"x"
    assert not is_url("C://data")


def test_objects_in_a_bucket(bucket):
    bucket.put("k=1/a b.csv", b"x")
    with_slash = bucket.url("k=1/a b.csv").replace(SECRET, "12/3+")
    for url in (bucket.url("k=1/a b.csv"), f"s3://{bucket.name}/k=1/a%20b.csv", with_slash):
        filesystem, path = resolve_location(url)
        assert path == f"{bucket.name}/k=1/a b.csv"
        assert filesystem.open_input_stream(path).read() == b"x"


def test_a_refused_url_is_not_quoted():
    url = f"nosuchstore://key:{SECRET}@bucket/a?sig={SECRET}"
    with pytest.raises(ValueError, match=r"Cannot open nosuchstore://\*\*\*@bucket/a") as caught:
        resolve_location(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
