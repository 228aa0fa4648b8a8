"""Each kind of outside call ends when its server accepts and never answers.

Python's HTTP clients run with their real timeouts and retries, on a clock that skips each wait.
The limits here are those that the docs give.
"""

import os
import shutil
import subprocess
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest
from google.auth.exceptions import TransportError
from google.oauth2.credentials import Credentials

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.auth.base import EMULATOR_KEY
from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.auth.ssh import SshConnection
from accelbench_provider.errors import SpecError, StoreError
from accelbench_provider.images import engines
from accelbench_provider.images.cloud_build import BuildRequest, CloudBuild
from accelbench_provider.images.options import CloudBuildOptions, ImageSources
from accelbench_provider.images.recipe import recipe_for
from accelbench_provider.images.selection import ImageRequest
from accelbench_provider.inputs import git
from accelbench_provider.protocol import aws_secrets, secret_references
from accelbench_provider.protocol.comparison import Layer
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.protocol.workspace import Dataset, SourceRequest
from accelbench_provider.provisioners import aws, gcp, provisioner_for
from accelbench_provider.provisioners.aws.images import registry_login as amazon_reader
from accelbench_provider.provisioners.base import ProvisionError, Resource, Scope
from accelbench_provider.provisioners.boot import boot_script
from accelbench_provider.provisioners.gcp.checks.caller import GoogleCaller
from accelbench_provider.provisioners.images import RegistryLogin, find_image
from accelbench_provider.provisioners.ssh.agent import processes
from accelbench_provider.provisioners.ssh.rpc import RpcClient
from accelbench_provider.reporting.github import GitHub, GitHubError
from accelbench_provider.results.sinks import wandb
from accelbench_provider.results.sinks.base import SinkError
from accelbench_provider.runner import data
from accelbench_provider.runner.comparison import images
from accelbench_provider.spec.sinks import BigQuery, WandB, Webhook
from accelbench_provider.spec.software import Build
from accelbench_provider.stores import open_store
from tests.provisioners.aws.direct import with_launch_configs
from tests.provisioners.aws.helpers import EAST, ECR_IMAGE, attempt_of, ec2
from tests.results.sinks.helpers import SinkHarness
from tests.support.fast_forward import fast_forward
from tests.support.stalled import must_end, stalled_server

RECIPE = recipe_for(
    ImageRequest("runner", Build("2.9", "cpu")),
    "a.test/b",
    ImageSources(),
    datetime.now(timezone.utc),
)


class Outside:
    """Every service at one stalled address, and the product's ways of calling each."""

    def __init__(self, server, folder):
        self.server, self.url, self.folder = server, server.url, folder
        services = ("token", "tpu", "container", "storage", "registry", "cloudbuild", "bigquery")
        services += ("serviceusage", "ec2", "ecr", "s3", "images")
        self.endpoints = dict.fromkeys(services, self.url)
        self.google = GoogleAccess(Credentials("a-token"), emulator=self.endpoints)
        self.aws = AwsAccess.to_emulator(self.endpoints)

    def open(self, kind, connection, impersonation_chain=()):
        return self.aws

    def expired(self):
        login = {"refresh_token": "a", "client_id": "b", "client_secret": "c"}
        return GoogleAccess(Credentials(None, token_uri=self.url, **login), emulator=self.endpoints)

    def store(self, scheme, access=None):
        clients = ((access or self.google).storage_client, lambda: self.aws.client("s3"))
        return open_store(
            f"{scheme}://bucket/results", dict(zip(("gs", "s3"), clients, strict=True))
        )

    def ec2(self, verb):
        scope = Scope("ours", GroupFiles(open_store(str(self.folder)), "f", "r", "t"), self)
        object.__setattr__(scope.files, "url", lambda path: f"s3://bucket/{path}")
        provisioner = provisioner_for(with_launch_configs(ec2(image="a.test/b:1")), scope)
        if verb == "start":
            return provisioner.start(attempt_of(scope, 1.8e9))
        return provisioner.release(Resource("name", EAST))

    def build(self):
        builder = CloudBuild(self.google, "project", "gs://bucket/sources", CloudBuildOptions())
        builder.advance(RECIPE, BuildRequest("one"), force=True)

    def secret(self):
        secret_references.access("projects/p/secrets/s/versions/1", self.google.session(), self.url)

    def data(self, scheme):
        dataset = Dataset(f"{scheme}://bucket/data", endpoint=self.url)
        data.stage(dataset, self.folder, {}, True, lambda: None)

    def layer(self, url):
        images.unpack([Layer(f"{url}/v2/a/blobs/sha256:0", "sha256:0")], self.folder, lambda: None)

    def send(self, sink):
        harness = SinkHarness(open_store(str(self.folder)))
        harness.measure("a")
        harness.connect("far", host=self.url, password="0" * 40, extra={})
        harness.connect(extra={EMULATOR_KEY: self.endpoints})
        harness.connections.open = lambda *keys: self.google
        harness.on_pause = time.sleep
        raise SinkError(harness.send(sink).detail)


@pytest.fixture
def outside(tmp_path, monkeypatch):
    with stalled_server() as server:
        for key in [key for key in os.environ if key.startswith("WANDB_")]:
            monkeypatch.delenv(key)
        for key in ("STORAGE_EMULATOR_HOST", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_ECR"):
            monkeypatch.setenv(key, server.url)
        for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(key, "emulated")
        yield Outside(server, tmp_path / "work")


# Each call, what it raises, and the most seconds that it may take with all its retries.
HTTP_CALLS = {
    "Cloud Storage read": (lambda o: o.store("gs").read("a"), StoreError, 180),
    "Cloud Storage write": (lambda o: o.store("gs").create("a", b"b"), StoreError, 180),
    "Cloud Storage list": (lambda o: o.store("gs").names("a"), StoreError, 180),
    "Cloud Storage token": (lambda o: o.store("gs", o.expired()).read("a"), StoreError, 180),
    "S3 read": (lambda o: o.store("s3").read("a"), StoreError, 240),
    "EC2 launch": (lambda o: o.ec2("start"), ProvisionError, 100),
    "EC2 release": (lambda o: o.ec2("release"), ProvisionError, 100),
    "ECR login": (lambda o: find_image(ECR_IMAGE, amazon_reader(o.aws)), ProvisionError, 100),
    "registry": (
        lambda o: find_image("a.test/b", RegistryLogin(emulator=o.url)),
        ProvisionError,
        45,
    ),
    "Google token": (lambda o: o.expired().token(), TransportError, 45),
    "Cloud Build": (Outside.build, ProvisionError, 45),
    "doctor": (
        lambda o: GoogleCaller(o.google, None).request("serviceusage", "v1", project="p"),
        ProvisionError,
        45,
    ),
    "Secret Manager": (Outside.secret, secret_references.SecretUnreachable, 130),
    "AWS Secrets Manager": (
        lambda o: aws_secrets.access(f"arn:aws:secretsmanager:{EAST}:0:secret:a", o.url),
        secret_references.SecretUnreachable,
        130,
    ),
    "GitHub": (
        lambda o: GitHub("a/b", "token", api=o.url, sleep=time.sleep).pull_request(1),
        GitHubError,
        130,
    ),
    "BigQuery": (lambda o: o.send(BigQuery("a-project.b.c")), SinkError, 270),
    "webhook": (lambda o: o.send(Webhook("far")), SinkError, 190),
    "data in Cloud Storage": (lambda o: o.data("gs"), SpecError, 240),
    "data in S3": (lambda o: o.data("s3"), SpecError, 240),
    "an image's layer": (lambda o: o.layer(o.url), OSError, 270),
    "a machine's ECR login": (lambda o: o.layer(f"https://{ECR_IMAGE}"), OSError, 270),
}


@pytest.mark.parametrize("name", HTTP_CALLS)
def test_a_call_that_gets_no_answer_fails_within_its_limit(outside, monkeypatch, name):
    call, error, limit = HTTP_CALLS[name]
    waits = fast_forward(monkeypatch, outside.server)
    with pytest.raises(error, match=r"(?i)timed? ?out|did not answer") as caught:
        must_end(lambda: call(outside))
    assert getattr(caught.value, "cause", "slow_down") == "slow_down"
    assert 0 < waits.seconds <= limit


def test_git_is_ended_when_its_server_stalls(outside, monkeypatch, tmp_path):
    monkeypatch.setattr(git, "TIMEOUT", 3)
    with pytest.raises(git.GitUnreachable, match="timed out"):
        must_end(
            lambda: git.check_out(SourceRequest(git=f"{outside.url}/a.git"), None, tmp_path, bool)
        )
    assert outside.server.connections


def test_the_client_of_weights_and_biases_is_ended_when_its_server_stalls(outside, monkeypatch):
    monkeypatch.setattr(wandb, "TIMEOUT", 3)
    with pytest.raises(SinkError, match="did not answer within 3 s"):
        must_end(lambda: outside.send(WandB("team/project", connection="far")))


@pytest.mark.parametrize("greeting", [b"", b"SSH-2.0-OpenSSH_9.2\r\n"])
def test_an_ssh_login_that_stalls_is_an_outage_and_not_a_refusal(greeting):
    with stalled_server(greeting) as server:
        host = SshConnection(
            "lab", "127.0.0.1", server.port, "me", "pw", {"conn_timeout": 0.2}, emulator={}
        )
        with pytest.raises(ProvisionError, match="cannot be reached") as caught:
            must_end(lambda: RpcClient(host).call({"command": "list"}))
        assert (caught.value.cause, server.connections) == ("slow_down", 1)


@pytest.fixture
def programs(outside, tmp_path, monkeypatch):
    """A `docker` and an `aws` that wait on the server, and a `timeout` and `curl` that hurry."""
    wait = f"exec 3<>/dev/tcp/127.0.0.1/{outside.server.port}; read -r <&3"
    scripts = {
        "docker": wait,
        "aws": wait,
        "timeout": f'shift 4; exec {shutil.which("timeout")} 0.3 "$@"',
        "curl": "for word; do case ${last-} in --max-time) word=0.3 ;; --retry) word=0 ;; esac; "
        f'words+=("$word"); last=$word; done; exec {shutil.which("curl")} "${{words[@]}}"',
    }
    (folder := tmp_path / "bin").mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.usefixtures("programs")
def test_a_container_engine_that_stalls_is_ended(monkeypatch):
    monkeypatch.setattr(engines, "ANSWER_TIMEOUT", 0.3)
    with pytest.raises(SpecError, match="docker does not answer"):
        must_end(lambda: engines.find_engine("docker"))
    with pytest.raises(engines.BuildFailed, match="`docker build` did not end"):
        must_end(lambda: engines.build_here("docker", RECIPE, True, None, 0.3))
    with pytest.raises(OSError, match="docker does not answer"):
        must_end(lambda: processes.output_of(["docker", "info"], 0.3))


EC2_BOOT = Path(aws.__file__).with_name("ec2_boot.sh")
TPU_BOOT = Path(gcp.__file__).parent / "tpu/tpu_boot.sh"


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize(
    ("script", "call"),
    [
        (EC2_BOOT, "get_metadata spot/instance-action"),
        (EC2_BOOT, "store name text"),
        (EC2_BOOT, f"log_in {ECR_IMAGE.partition('/')[0]}"),
        (EC2_BOOT, "pull"),
        (TPU_BOOT, "setting deadline"),
        (TPU_BOOT, "store name text"),
        (TPU_BOOT, "report_failure text"),
        (TPU_BOOT, "log_in gcr.io"),
        (TPU_BOOT, "end_machine"),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_a_boot_scripts_call_that_stalls_fails(outside, tmp_path, script, call):
    functions = boot_script(script).removesuffix("main\n")
    assert "\nmain\n" not in functions
    variables = {
        "ACCELBENCH_STATE": str(tmp_path),
        "ACCELBENCH_TPU_ENDPOINT": outside.url,
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": outside.url,
        "GCE_METADATA_HOST": outside.server.address,
    }
    command = ["bash", "-c", f"{functions}\nbucket=b folder=f image=a.test/b\n{call}"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=60)
    # The statuses that `timeout` and curl give for one.
    assert done.returncode in (124, 28), done.stderr
