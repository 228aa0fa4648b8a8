import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import impersonated_credentials

from accelbench_provider import SpecError
from accelbench_provider.hooks.credentials import AirflowCredentials

LOOPBACK = "http://127.0.0.1:1"
ENDPOINTS = dict.fromkeys(("token", "tpu", "container", "storage", "registry"), LOOPBACK)


@pytest.fixture
def connect(monkeypatch):
    def connect(name, **extra):
        connection = {"conn_type": "google_cloud_platform", "extra": extra}
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", json.dumps(connection))

    return connect


@pytest.fixture(scope="module")
def key():
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {
        "type": "service_account",
        "project_id": "a-project",
        "client_email": "airflow@a-project.iam.gserviceaccount.com",
        "private_key": pem.decode(),
        "token_uri": LOOPBACK,
    }


def test_credentials_come_from_the_connection_and_can_impersonate(connect, key):
    connect("mine", keyfile_dict=key)
    own = AirflowCredentials().google("mine", None)
    assert (own.credentials.service_account_email, own.emulated) == (key["client_email"], False)
    assert own.endpoint("storage") == "https://storage.googleapis.com"

    other = AirflowCredentials().google("mine", ["first@example.com", "last@example.com"])
    assert isinstance(other.credentials, impersonated_credentials.Credentials)
    assert other.credentials.service_account_email == "last@example.com"
    assert other.storage_client()._credentials.service_account_email == "last@example.com"


@pytest.mark.parametrize("tpu", [None, "https://tpu.example.com"])
def test_an_emulators_connection_never_falls_through_to_a_real_cloud(connect, tpu):
    connect("mine", accelbench_emulator=ENDPOINTS | {"tpu": tpu})
    with pytest.raises(SpecError, match="no loopback endpoint for tpu"):
        AirflowCredentials().google("mine", None)


def test_emulated_machines_cannot_write_to_real_results(connect, key):
    connect("real", keyfile_dict=key)
    connect("emulated", accelbench_emulator=ENDPOINTS)
    credentials = AirflowCredentials()
    credentials.google("real", None)
    with pytest.raises(SpecError, match="Emulate both or neither"):
        credentials.google("emulated", None)
