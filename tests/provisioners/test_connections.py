"""Connections other than Google's, from Airflow to what a provisioner is given."""

import json
import sys

import pytest

from accelbench_provider import SpecError
from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.hooks.credentials import AirflowCredentials

LOOPBACK = "http://127.0.0.1:1"
AWS = {"conn_type": "aws", "login": "AKIAEXAMPLE", "password": "its-secret"}


@pytest.fixture
def connect(monkeypatch):
    def connect(name, fields, **extra):
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(fields | {"extra": extra}))

    return connect


def test_aws_clients_have_the_connections_keys_region_and_endpoint(connect):
    connect("mine", AWS, region_name="eu-west-1", service_config={"s3": {"endpoint_url": LOOPBACK}})
    access = AirflowCredentials().open(AwsAccess, "mine")
    s3, ec2 = access.client("s3"), access.client("ec2", "us-west-2")
    assert (s3.meta.region_name, s3.meta.endpoint_url) == ("eu-west-1", LOOPBACK)
    assert (ec2.meta.endpoint_url, access.emulated) == (
        "https://ec2.us-west-2.amazonaws.com",
        False,
    )
    assert "AKIAEXAMPLE" in s3.generate_presigned_url("list_buckets")


def test_an_edited_aws_connection_takes_effect_in_a_process_that_goes_on(connect):
    for login in ("AKIAOLD", "AKIANEW"):
        connect("mine", AWS | {"login": login}, endpoint_url=LOOPBACK)
        client = AirflowCredentials().open(AwsAccess, "mine").client("s3")
        assert login in client.generate_presigned_url("list_buckets")


@pytest.mark.parametrize("ec2", [None, "https://ec2.example.com"])
def test_an_emulators_aws_connection_never_falls_through_to_aws(connect, monkeypatch, ec2):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    connect("mine", AWS, accelbench_emulator={"s3": LOOPBACK, "ec2": ec2})
    access = AirflowCredentials().open(AwsAccess, "mine")
    assert access.client("s3").meta.endpoint_url == LOOPBACK
    assert "AKIAEXAMPLE" not in access.client("s3").generate_presigned_url("list_buckets")
    with pytest.raises(SpecError, match="no loopback endpoint for ec2"):
        access.client("ec2", "us-east-1")


def test_aws_without_its_extra_says_what_to_install(connect, monkeypatch):
    connect("bare", AWS)
    monkeypatch.setitem(sys.modules, "airflow.providers.amazon.aws.hooks.base_aws", None)
    with pytest.raises(SpecError, match=r"pip install 'accelbench\[aws\]'"):
        AirflowCredentials().open(AwsAccess, "bare")


def test_any_other_connection_gives_its_fields_and_never_prints_its_secrets(connect):
    login = {"conn_type": "ssh", "host": "lab", "port": 2222, "login": "me", "password": "hunter2"}
    connect("lab", login, private_key="hunter3")
    found = AirflowCredentials().open(SshConnection, "lab")
    assert (found.host, found.port, found.login, found.password) == ("lab", 2222, "me", "hunter2")
    assert (found.extra, found.emulated) == ({"private_key": "hunter3"}, False)
    assert "hunter" not in repr(found)


def test_an_emulated_run_cannot_reach_a_real_host(connect):
    connect("results", AWS, accelbench_emulator={"s3": LOOPBACK})
    connect("real", {"conn_type": "ssh", "host": "lab"})
    connect("disguised", {"conn_type": "ssh", "host": "lab"}, accelbench_emulator={})
    credentials = AirflowCredentials()
    credentials.open(AwsAccess, "results")
    with pytest.raises(SpecError, match="Emulate both or neither"):
        credentials.open(SshConnection, "real")
    with pytest.raises(SpecError, match="lab is not this machine"):
        credentials.open(SshConnection, "disguised")
