"""The enums that a team keeps for itself."""

from enum import Enum

BM_NETWORKS = "projects/cloud-ml-benchmarking/global/networks/bench"
V4_BM_SUBNETWORKS = "projects/cloud-ml-benchmarking/regions/us-central2/subnetworks/bench"
V5E_BM_SUBNETWORKS = "projects/cloud-ml-benchmarking/regions/us-west1/subnetworks/bench"
V5_NETWORKS = "projects/tpu-prod-env-automated/global/networks/bench"
V5P_SUBNETWORKS = "projects/tpu-prod-env-automated/regions/us-east5/subnetworks/bench"


def _spelled_like_its_values(name, *values):
    return Enum(name, {value.upper().replace("-", "_"): value for value in values})


Project = _spelled_like_its_values("Project", "cloud-ml-benchmarking", "tpu-prod-env-automated")
Region = _spelled_like_its_values("Region", "us-central1")
Zone = _spelled_like_its_values("Zone", "us-central2-b", "us-east5-a", "us-west1-c")
ImageFamily = _spelled_like_its_values("ImageFamily", "common-cu124-debian-11")
RuntimeVersion = _spelled_like_its_values(
    "RuntimeVersion", "tpu-ubuntu2204-base", "v2-alpha-tpuv5", "v2-alpha-tpuv5-lite"
)
TpuVersion = Enum("TpuVersion", {"V4": "4", "V5E": "5litepod", "V5P": "5p"})
GpuVersion = Enum(
    "GpuVersion",
    {
        "V100": "nvidia-tesla-v100",
        "A100": "nvidia-tesla-a100",
        "H100": "nvidia-h100-80gb",
        "L4": "nvidia-l4",
    },
)
MachineVersion = Enum(
    "MachineVersion",
    {
        "N1_STANDARD_16": "n1-standard-16",
        "A2_HIGHGPU_1G": "a2-highgpu-1g",
        "A3_HIGHGPU_8G": "a3-highgpu-8g",
        "G2_STAND_16": "g2-standard-16",
    },
)
