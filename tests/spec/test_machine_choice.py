import json

import pytest

from accelbench_provider import Ec2, GkePool, Local, Models, SpecError, TpuVm
from accelbench_provider.images.selection import images_of
from accelbench_provider.lifecycle.budget import cost_shares
from accelbench_provider.spec.fleet import load_fleet
from accelbench_provider.spec.form import apply_form, form_keys, refuse_unknown_keys
from accelbench_provider.spec.group import Group
from accelbench_provider.spec.pairing import check_pairing
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets import parse_target
from accelbench_provider.spec.verdicts import CompareOptions

SUITE = Models("mlp")
L4 = GkePool("L4", machine_types=["g2-standard-4", "g2-standard-24", "a3-highgpu-8g"])
VMS = TpuVm("v5e-4", zones="us-west4-a", machine_types="v5litepod-8, v6e-4, v5e-16")
POOL = GkePool(
    tpu="v5e-8",
    name="pool",
    cluster="us-west4/bench",
    machine_type="ct5lp-hightpu-4t",
    machine_types="v6e-4",
)
AWS = {"regions": "us-east-1", "instance_profile": "runner"}
GROUPS = [Group((SUITE,), target) for target in (L4, VMS, POOL, Local("cpu"))]


def recorded(form, groups=GROUPS):
    return [selection.recorded_as for selection in apply_form(groups, form).values()]


@pytest.mark.parametrize(
    ("target", "machine", "alike"),
    [
        (L4, " G2-standard-24", GkePool("L4", count=2)),
        (L4, "a3-highgpu-8g", GkePool("H100", count=8)),
        (
            GkePool("V100", count=2, machine_types="n1-highmem-16"),
            "n1-highmem-16",
            GkePool("V100", count=2, machine_type="n1-highmem-16"),
        ),
        (VMS, "v5litepod-8", TpuVm("v5e-8", zones="us-west4-a")),
        (VMS.changed(runtime_version="custom"), "v6e-4", TpuVm("v6e-4", zones="us-west4-a")),
        (POOL, "v6e-4", GkePool(tpu="v6e-4")),
        (
            Ec2("g6.xlarge", machine_types="g5.12xlarge", **AWS),
            "G5.12xlarge",
            Ec2("g5.12xlarge", **AWS),
        ),
    ],
)
def test_a_picked_machine_has_its_own_shape_and_price_under_the_targets_name(
    target, machine, alike
):
    (selection,) = apply_form([Group((SUITE,), target)], {"machine_type": machine}).values()
    picked = parse_target(selection.target.model_dump(mode="json", exclude_none=True))
    assert (picked.hardware, picked.chips_per_host) == (alike.hardware, alike.chips_per_host)
    assert (picked.label, picked.place) == (target.label, target.place)
    assert getattr(picked, "runtime_version", None) is None
    assert selection.recorded_as == f"{target.label}@{alike.machine}"


def test_only_the_targets_that_allow_a_machine_move_to_it():
    own = ["l4-x1", "tpu-v5e-4", "pool", "local-cpu"]
    assert recorded({"machine_type": "v6e-4"}) == [own[0], "tpu-v5e-4@v6e-4", "pool@v6e-4", own[3]]
    for unmoved in ("", None, "default", "g2-standard-8", "v5e-4"):
        assert recorded({"machine_type": unmoved}) == own


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"machine_type": "g2-standard-96"}, "allow only g2-standard-8, g2-standard-4, "),
        ({"machine_type": ["v6e-4", "v5e-16"]}, "allow only"),
        ({"machine_type": "v6e-4", "targets": "l4*"}, "a3-highgpu-8g, not 'v6e-4'"),
        ({"machine_type": "v6e-4", "targets": "local*"}, "allow no choice"),
    ],
)
def test_a_machine_that_no_running_target_allows_is_refused(form, said):
    with pytest.raises(SpecError, match=said):
        apply_form(GROUPS, form)


def test_max_cost_is_held_against_the_picked_machine():
    settings = Settings(max_cost=20)
    cost_shares(apply_form(GROUPS[:1], {}), settings)
    with pytest.raises(SpecError, match="cannot pay"):
        cost_shares(apply_form(GROUPS[:1], {"machine_type": "a3-highgpu-8g"}), settings)


def test_the_fleets_images_include_those_that_a_listed_machine_needs(tmp_path):
    def builds(*targets):
        fleet = {"name": "f", "workload": {"models": "mlp", "release": "2.12"}, "targets": targets}
        (tmp_path / "fleet.yaml").write_text(json.dumps(fleet))
        return images_of(load_fleet(tmp_path / "fleet.yaml"))

    both = builds({"gpu": "V100"}, {"gpu": "H100", "count": 8})
    assert len(both) == 2
    assert builds({"gpu": "V100", "machine_types": "a3-highgpu-8g"}) == both


def test_a_comparison_cannot_be_moved_to_several_hosts():
    with pytest.raises(SpecError, match="runs on one machine"):
        apply_form([Group((SUITE,), VMS, CompareOptions())], {"machine_type": "v5e-16"})


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (GkePool("L4", machine_types="g2-standart-4"), "Did you mean 'g2-standard-4'"),
        (GkePool("L4", machine_types="n1-standard-8"), "takes a T4 or a V100"),
        (GkePool("L4", machine_types="a3-highgpu-1g"), "comes only as spot"),
        (GkePool("L4", node_pool="theirs", machine_types="g2-standard-4"), "decides the machine"),
        (VMS.changed(machine_types="v5e-3"), "there is no v5e-3"),
        (Local("cpu", machine_types="big"), "one particular machine"),
    ],
)
def test_a_listed_machine_that_cannot_work_is_refused_as_the_dag_is_built(target, said):
    with pytest.raises(SpecError, match=said):
        check_pairing([SUITE], target)


def test_where_no_target_offers_a_choice_the_name_is_free_for_a_workload():
    own = Models("my.models:Net", params={"machine_type": "small"})
    (selection,) = apply_form([Group((own,), GkePool("L4"))], {"machine_type": "Big"}).values()
    assert selection.workloads[0].params == {"machine_type": "Big"}
    with pytest.raises(SpecError, match="Rename the parameter"):
        apply_form([Group((own,), L4)], {})
    with pytest.raises(SpecError, match="no target allows a choice"):
        refuse_unknown_keys(["machine_type"], form_keys(GROUPS[-1:]))
