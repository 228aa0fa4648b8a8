import pytest

from tests.provisioners.gcp.conftest import cloud

__all__ = ["cloud"]


class S3:
    def __init__(self, url):
        import boto3

        self.url = url
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
        self._client = boto3.client("s3", endpoint_url=url, **keys)

    def put(self, bucket, objects):
        self._client.create_bucket(Bucket=bucket)
        for key, text in objects.items():
            self._client.put_object(Bucket=bucket, Key=key, Body=text.encode())


@pytest.fixture(scope="session")
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield S3("http://{}:{}".format(*server.get_host_and_port()))
    server.stop()


@pytest.fixture
def github(tmp_path, monkeypatch):
    """A folder that git reads in place of github.com."""
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path}/github/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
    return tmp_path / "github"
