"""A DAG in the old style: one TPU and one GPU."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from accelbench_provider.compat import xlml as config
from dags import composer_env
from dags.common import vm_resource as resource

with DAG("release", schedule=None, start_date=datetime(2025, 1, 1), catchup=False) as dag:  # noqa: DTZ001
    model = "all" if composer_env.is_prod_env() else "BERT_pytorch"
    shared = {
        "test_version": config.VERSION.R2_7,
        "model_name": model,
        "extraFlags": f"--filter={model}",
    }
    config.get_torchbench_tpu_config(
        resource.TpuVersion.V5E,
        4,
        resource.Project.CLOUD_ML_BENCHMARKING,
        resource.Zone.US_WEST1_C,
        resource.RuntimeVersion.V2_ALPHA_TPUV5_LITE,
        time_out_in_min=90,
        network=resource.BM_NETWORKS,
        subnetwork=resource.V5E_BM_SUBNETWORKS,
        **shared,
    )
    config.get_torchbench_gpu_gke_config(
        resource.MachineVersion.G2_STAND_16,
        resource.ImageFamily.COMMON_CU124_DEBIAN_11,
        resource.GpuVersion.L4,
        resource.Region.US_CENTRAL1,
        time_out_in_min=60,
        project_name=resource.Project.CLOUD_ML_BENCHMARKING,
        cluster_name="bench",
        **shared,
    ).run()
