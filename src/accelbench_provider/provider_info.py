"""The package's description for Airflow's provider manager, with the `[accelbench]` settings."""

from __future__ import annotations

from typing import Any

from accelbench_provider import __version__

# name: (type, example, description). A fleet's keys of the same names use these descriptions too.
SETTINGS = {
    "results": (
        "string",
        "gs://my-bucket/accelbench",
        "Where plans, logs and records are kept: a folder, `gs://bucket/prefix` or "
        "`s3://bucket/prefix`. Google Cloud targets need `gs://`. EC2 targets need `s3://`.",
    ),
    "project": ("string", "my-project", "The Google Cloud project of targets that name none."),
    "image_repository": (
        "string",
        "us-docker.pkg.dev/my-project/accelbench",
        "The repository that holds the runner's images.",
    ),
    "cluster": (
        "string",
        "us-central1/benchmarking",
        "The GKE cluster, as `location/name`, of GPU targets that name none.",
    ),
    "machine_account": (
        "string",
        "accelbench-machine@my-project.iam.gserviceaccount.com",
        "The service account of TPU VMs and new GKE nodes whose targets name none. "
        "Defaults to Compute Engine's.",
    ),
    "connection": (
        "string",
        "benchmarking",
        "The Airflow connection to Google Cloud. Defaults to `google_cloud_default`.",
    ),
    "aws_connection": (
        "string",
        "benchmarking-aws",
        "The Airflow connection to AWS, for `s3://` results and EC2. Defaults to `aws_default`.",
    ),
    "impersonation_chain": (
        "string",
        "accelbench@my-project.iam.gserviceaccount.com",
        "A service account to act as, or a chain of them separated by commas.",
    ),
    "default_models": (
        "string",
        "resnet18",
        "The model filter of runs whose trigger form gives none, so that staging can run one model "
        "where production runs all. Empty means all.",
    ),
    "installation": (
        "string",
        "staging",
        "The label on this installation's machines. Machines with another label are never touched. "
        "Defaults to a hash of the results location.",
    ),
    "deferrable": (
        "boolean",
        "False",
        "Whether tasks wait in the triggerer, which is the default. If false they wait in a worker "
        "slot, for an Airflow that has no triggerer.",
    ),
    "max_cost": (
        "string",
        "500",
        "US dollars that one run may spend, or `none` for no limit. By default a run may spend "
        "what one machine for each shard costs until its expiry.",
    ),
    "max_machines": ("integer", "8", "The most machines that a fleet may have at once."),
    "hold": ("string", "30m", "How long to keep a failed machine, so that you can inspect it."),
}


def get_provider_info() -> dict[str, Any]:
    package = "accelbench_provider"
    options = {
        name: {
            "description": description,
            "version_added": "0.1.0",
            "type": kind,
            "example": example,
            "default": "",
        }
        for name, (kind, example, description) in SETTINGS.items()
    }
    return {
        "package-name": "accelbench",
        "name": "accelbench",
        "description": "Benchmark PyTorch on accelerator fleets",
        "versions": [__version__],
        "operators": [
            {
                "integration-name": "accelbench",
                "python-modules": [
                    f"{package}.operators.{name}"
                    for name in ("plan", "machines", "outcome", "report", "doctor", "reaper")
                ],
            }
        ],
        "triggers": [
            {"integration-name": "accelbench", "python-modules": [f"{package}.triggers.watch"]}
        ],
        "extra-links": [
            f"{package}.operators.links.{name}Link" for name in ("Console", "Report", "Results")
        ],
        "config": {"accelbench": {"description": "Defaults for every DAG.", "options": options}},
    }
