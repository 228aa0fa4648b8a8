"""The official clients, pointed at an emulator, and requests that it accepts."""

import base64
import time
from functools import cached_property

import kubernetes
import requests
from google.auth.credentials import AnonymousCredentials
from google.cloud import container_v1, storage, tpu_v2
from google.oauth2.credentials import Credentials

ZONE = "us-central1-a"
PARENT = f"projects/p/locations/{ZONE}"
HOME = ("p", "us-central1", "c")
CLUSTER = "projects/p/locations/us-central1/clusters/c"
IMAGE = "us-docker.pkg.dev/p/repo/runner:tag"
L4 = {"accelerator_type": "nvidia-l4", "count": 1, "machine_type": "g2-standard-4"}
SHELL = ("sh", "-c")


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Still:
    """A machine or container that runs nothing. The test sets its exit code and output."""

    def __init__(self, spec):
        self.spec, self.code, self.output, self.terminated, self.on = spec, None, b"", False, True

    def power_off(self):
        self.on = False

    def exit_code(self):
        return self.code

    def log(self):
        return self.output

    def terminate(self):
        self.terminated = True

    def kill(self):
        self.code = 137


class StillExecutor:
    def __init__(self):
        self.started = []

    def boot(self, spec):
        self.started.append(Still(spec))
        return self.started[-1]

    run = boot

    def close(self):
        self.started.clear()


class EmulatorHarness:
    """The real clients of one emulated cloud, with shortcuts for valid requests."""

    def __init__(self, cloud, folder, clock=None):
        self.cloud, self.folder, self.clock = cloud, folder, clock
        self.faults = cloud.faults
        self.urls = cloud.connection_extra()["accelbench_emulator"]
        cloud.tokens.lifetime = 10**6
        self.digest = cloud.add_image(IMAGE, entrypoint=SHELL)

    @property
    def started(self):
        return self.cloud.executor.started

    def tick(self, seconds=1):
        self.cloud.advance()
        self.clock.now += seconds
        self.cloud.advance()

    def token(self):
        return requests.post(self.urls["token"]).json()["access_token"]

    def client(self, kind, service):
        options = {"api_endpoint": self.urls[service]}
        return kind(credentials=Credentials(self.token()), transport="rest", client_options=options)

    @cached_property
    def tpu(self):
        return self.client(tpu_v2.TpuClient, "tpu")

    @cached_property
    def gke(self):
        return self.client(container_v1.ClusterManagerClient, "container")

    def bucket(self, url=None, name="b"):
        options = {"api_endpoint": url or self.urls["storage"]}
        return storage.Client("p", AnonymousCredentials(), client_options=options).bucket(name)

    @cached_property
    def kube(self):
        cluster = self.gke.get_cluster(name=CLUSTER)
        authority = self.folder / "ca.pem"
        authority.write_bytes(base64.b64decode(cluster.master_auth.cluster_ca_certificate))
        configuration = kubernetes.client.Configuration(host=f"https://{cluster.endpoint}")
        configuration.ssl_ca_cert = str(authority)
        return kubernetes.client.ApiClient(configuration, "Authorization", f"Bearer {self.token()}")

    @property
    def batch(self):
        return kubernetes.client.BatchV1Api(self.kube)

    @property
    def core(self):
        return kubernetes.client.CoreV1Api(self.kube)

    def queue(self, name="q", *, parent=PARENT, request_id="", node=None, spec=None, **fields):
        node = {
            "accelerator_type": "v4-8",
            "runtime_version": "tpu-ubuntu2204-base",
            **(node or {}),
        }
        spec = {"parent": parent, "node": node, **(spec or {"node_id": name})}
        return self.tpu.create_queued_resource(
            {
                "parent": parent,
                "queued_resource_id": name,
                "request_id": request_id,
                "queued_resource": {"tpu": {"node_spec": [spec]}, **fields},
            }
        )

    def unqueue(self, name="q", **fields):
        name = f"{PARENT}/queuedResources/{name}"
        return self.tpu.delete_queued_resource({"name": name, **fields})

    def state(self, name="q"):
        return self.tpu.get_queued_resource(name=f"{PARENT}/queuedResources/{name}").state

    def create_pool(self, config=None, **fields):
        usual = {
            "machine_type": "g2-standard-4",
            "disk_type": "pd-balanced",
            "oauth_scopes": ["https://www.googleapis.com/auth/cloud-platform"],
            "accelerators": gpus("nvidia-l4", 1),
        }
        pool = {"name": "pool", "initial_node_count": 1, "locations": [ZONE], **fields}
        pool["config"] = usual | (config or {})
        return self.gke.create_node_pool(parent=CLUSTER, node_pool=pool)

    def submit(self, name="job", *, namespace="default", labels=None, pod=None, main=None, **spec):
        limits = {"nvidia.com/gpu": "1"}
        main = {"name": "main", "image": IMAGE, "resources": {"limits": limits}, **(main or {})}
        pod = {"restartPolicy": "Never", "containers": [main], **(pod or {})}
        body = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"backoffLimit": 0, "template": {"spec": pod}, **spec},
        }
        return self.batch.create_namespaced_job(namespace, body)

    def pods(self):
        return self.core.list_namespaced_pod("default").items

    def events(self, reason):
        found = self.core.list_namespaced_event("default", field_selector=f"reason={reason}")
        return " ".join(event.message for event in found.items)

    def conditions(self, name="job"):
        status = self.batch.read_namespaced_job(name, "default").status
        return {each.type: each.reason for each in status.conditions or []}


def gpus(kind, count, driver="DEFAULT"):
    config = {"gpu_driver_installation_config": {"gpu_driver_version": driver}} if driver else {}
    return [{"accelerator_type": kind, "accelerator_count": count, **config}]


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
