"""Resources that are not this installation's, but would be reaped at once if they were."""

from google.cloud import container_v1, tpu_v2

from accelbench_provider.emulator.aws.launches import Launch
from accelbench_provider.emulator.gke.cluster import working_pool
from accelbench_provider.protocol.codec import digest
from accelbench_provider.provisioners import labels
from accelbench_provider.provisioners.aws.launch import ATTEMPT
from accelbench_provider.provisioners.ssh.agent.lease import Lease
from accelbench_provider.provisioners.ssh.agent.messages import LeaseRequest
from tests.chaos.hosts import Folder
from tests.chaos.timeline import START

_EXPIRED = {labels.EXPIRES: str(int(START) - 3600), labels.GROUP: "0123456789ab"}
# By name. The second installation's is long expired, and the stranger's has no owner at all.
NEIGHBOURS = {
    "accelbench-0123456789ab-1": _EXPIRED | {labels.OWNER: digest("another installation", 16)},
    "accelbench-ba9876543210-1": _EXPIRED,
}


def add_to_google(cloud, project, zone, image):
    for name, tags in NEIGHBOURS.items():
        tags = tags | {labels.ZONE: zone}
        _add_tpu(cloud, f"projects/{project}/locations/{zone}", name, tags)
        for cluster in cloud.gke.clusters.values():
            _add_job(cluster, name, tags, image)
            if not cluster.autopilot:
                pool = working_pool(name, "e2-standard-4", resource_labels=tags)
                pool.locations = [zone]
                cluster.add_existing(container_v1.NodePool(pool))
                cluster.pools[name].rented = True


def add_to_ec2_and_host(instances, region, host):
    for name, tags in NEIGHBOURS.items():
        _add_instance(instances, region, name, tags | {labels.ZONE: region, ATTEMPT: name})
        owner, expires = tags.get(labels.OWNER, ""), float(tags[labels.EXPIRES])
        ticket = LeaseRequest(name, "lab", owner, tags[labels.GROUP], name, expires)
        host.folders[name] = Folder(Lease(ticket, "failed", has_supervisor=False))


def _add_instance(instances, region, name, tags):
    asked = {
        "ClientToken": name,
        "MinCount": "1",
        "MaxCount": "1",
        "TagSpecification.1.ResourceType": "instance",
    }
    for number, (key, value) in enumerate(tags.items(), 1):
        tag = f"TagSpecification.1.Tag.{number}"
        asked |= {f"{tag}.Key": key, f"{tag}.Value": value}
    instances.run(Launch(region, asked))


def _add_tpu(cloud, parent, name, tags):
    node = {"accelerator_type": "v4-8", "runtime_version": "tpu-ubuntu2204-base", "labels": tags}
    queued = {"tpu": {"node_spec": [{"parent": parent, "node_id": name, "node": node}]}}
    if labels.OWNER in tags:
        # It ends FAILED, which the reaper deletes at once if it is its own.
        cloud.faults.stockout.set(times=1, resource=name)
    cloud.tpu.create_queued_resource(
        tpu_v2.CreateQueuedResourceRequest(
            parent=parent, queued_resource_id=name, queued_resource=queued
        )
    )


def _add_job(cluster, name, tags, image):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}
    spec = {"suspend": True, "template": {"spec": pod}}
    cluster.kubernetes.create_job(
        "default", {"metadata": {"name": name, "labels": tags}, "spec": spec}
    )
