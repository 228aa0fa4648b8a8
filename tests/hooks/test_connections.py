import contextlib
import json
import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import impersonated_credentials
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials

from accelbench_provider import SpecError
from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.emulator.web.routes import Service, json_response
from accelbench_provider.emulator.web.server import Server
from accelbench_provider.hooks.credentials import AirflowCredentials
from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.provisioners.gcp.gke.api import KubernetesApi
from accelbench_provider.testing import Cloud

LOOPBACK = "http://127.0.0.1:1"
CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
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
    own = AirflowCredentials().open(GoogleAccess, "mine", None)
    assert (own.credentials.service_account_email, own.emulated) == (key["client_email"], False)
    assert own.endpoint("storage") == "https://storage.googleapis.com"

    other = AirflowCredentials().open(
        GoogleAccess, "mine", ["first@example.com", "last@example.com"]
    )
    assert isinstance(other.credentials, impersonated_credentials.Credentials)
    assert other.credentials.service_account_email == "last@example.com"
    assert other.storage_client()._credentials.service_account_email == "last@example.com"


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path / "cloud") as cloud:
        cloud.add_cluster("a-project", "us-central1", "bench")
        yield cloud


@pytest.fixture
def emulated_key(cloud, key):
    return key | {"token_uri": cloud.connection_extra()["accelbench_emulator"]["token"]}


def list_jobs(cloud, token):
    """The emulated cluster's RoleBinding names its user by e-mail address."""
    (cluster,) = cloud.gke.clusters.values()
    api = KubernetesApi(cluster.message(), "ip", GoogleAccess(Credentials(token)))
    return list(api.items("list Jobs", api.batch.list_namespaced_job, "default"))


def test_gke_knows_a_token_without_the_email_scope_only_by_number(cloud):
    with pytest.raises(ProvisionError, match=r'User "\d+" cannot'):
        list_jobs(cloud, cloud.tokens.issue(scopes=[CLOUD_SCOPE]).value)


@pytest.mark.parametrize("extra", [{}, {"scope": f"{CLOUD_SCOPE},https://example.com/other"}])
def test_gke_knows_a_connections_account_by_its_email(connect, cloud, emulated_key, extra):
    connect("mine", keyfile_dict=emulated_key, **extra)
    token = AirflowCredentials().open(GoogleAccess, "mine", None).token()
    assert list_jobs(cloud, token) == []
    assert {*extra.get("scope", CLOUD_SCOPE).split(",")} < {*cloud.tokens.check(token).scopes}


def test_gke_knows_an_impersonated_account_by_its_email(connect, cloud, emulated_key):
    def generate(request):
        token = cloud.tokens.issue(scopes=request.json()["scope"]).value
        return json_response({"accessToken": token, "expireTime": "2100-01-01T00:00:00Z"})

    def to_loopback(url, *arguments, **options):
        url = url.replace("https://iamcredentials.googleapis.com", iam.url)
        return Request()(url, *arguments, **options)

    connect("mine", keyfile_dict=emulated_key)
    credentials = AirflowCredentials().open(GoogleAccess, "mine", ["other@example.com"]).credentials
    routes = [("POST", ".*:generateAccessToken", generate)]
    with contextlib.closing(Server(Service(routes, cloud.tokens), pytest.fail)) as iam:
        credentials.refresh(to_loopback)
    assert list_jobs(cloud, credentials.token) == []


@pytest.mark.slow
def test_gke_knows_the_command_lines_default_account_by_its_email(tmp_path, cloud, emulated_key):
    (tmp_path / "key.json").write_text(json.dumps(emulated_key))
    code = (
        "from accelbench_provider.cli.credentials import CommandLineCredentials\n"
        "from accelbench_provider.auth.google import GoogleAccess; "
        "print(CommandLineCredentials().open(GoogleAccess, None, None).token())"
    )
    variables = os.environ | {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json")}
    said = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert list_jobs(cloud, said.split()[-1]) == []


@pytest.mark.parametrize("tpu", [None, "https://tpu.example.com"])
def test_an_emulators_connection_never_falls_through_to_a_real_cloud(connect, tpu):
    connect("mine", accelbench_emulator=ENDPOINTS | {"tpu": tpu})
    with pytest.raises(SpecError, match="no loopback endpoint for tpu"):
        AirflowCredentials().open(GoogleAccess, "mine", None)


def test_emulated_machines_cannot_write_to_real_results(connect, key):
    connect("real", keyfile_dict=key)
    connect("emulated", accelbench_emulator=ENDPOINTS)
    credentials = AirflowCredentials()
    credentials.open(GoogleAccess, "real", None)
    with pytest.raises(SpecError, match="Emulate both or neither"):
        credentials.open(GoogleAccess, "emulated", None)
