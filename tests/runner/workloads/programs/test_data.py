import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider import Command, SpecError
from accelbench_provider.protocol.datasets import choose
from accelbench_provider.protocol.workspace import Dataset
from tests.runner.workloads.programs.helpers import plan_for, ran, write

pytestmark = pytest.mark.slow

LISTINGS = st.dictionaries(st.text("abc", min_size=1, max_size=4), st.integers(1, 9), min_size=1)
SAMPLES = {f"part/{n}.bin": "x" * n for n in range(1, 9)} | {"README": "about"}
LIMITS = {"include": "*.bin", "count": 3, "max_file_size": "6B"}
SHOW = ["sh", "-c", 'cd "$ACCELBENCH_DATA"; cat part/*; echo; find -L . -type f | sort']


@given(LISTINGS, st.integers(1, 9), st.integers(9, 30), st.randoms())
def test_the_choice_keeps_its_limits_and_grows_with_the_count(files, count, most, random):
    listing = list(files.items())
    chosen = choose(Dataset("d", count=count, max_size=most), listing)
    assert 1 <= len(chosen) <= count
    assert sum(size for _, size in chosen) <= most
    random.shuffle(listing)
    assert set(chosen) <= set(choose(Dataset("d", count=count + 1, max_size=most), listing))


def test_an_object_whose_name_leads_out_of_the_folder_is_never_chosen():
    listing = [("../up", 1), ("/root", 1), ("folder/", 0), ("a/b", 1)]
    assert choose(Dataset("d"), listing) == [("a/b", 1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [("nowhere", "there is no folder"), ({"location": ".", "include": "*.png"}, "none of the 9")],
)
def test_a_folder_with_nothing_to_stage_is_refused_in_plan(tmp_path, data, message):
    with pytest.raises(SpecError, match=message):
        plan_for(write(tmp_path, SAMPLES), Command(["true"], data=data))


def test_the_same_files_have_one_version_in_a_folder_and_on_s3(tmp_path, s3):
    s3.put("samples", {f"set/{name}": text for name, text in SAMPLES.items()} | {"set2/x": "x"})
    write(tmp_path / "set", SAMPLES)
    write(tmp_path / "edited", {name: text.upper() for name, text in SAMPLES.items()})
    on_s3 = {"endpoint": s3.url, **LIMITS}
    keys = {"AWS_ACCESS_KEY_ID": "env:OUR_ID", "AWS_SECRET_ACCESS_KEY": "env:OUR_KEY"}
    workloads = [
        Command(SHOW, name="folder", data={"location": "set", **LIMITS}),
        Command(SHOW, name="s3", data={"location": "s3://samples/set/", **on_s3}, secrets=keys),
        Command(SHOW, name="edited", data={"location": "edited", **LIMITS}),
        Command(SHOW, name="absent", data={"location": "s3://absent", **on_s3}, secrets=keys),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUR_ID", "an-id")
        patch.setenv("OUR_KEY", "a-key")
        run = ran(tmp_path, *workloads)
    folder, bucket, edited, absent = run.all("wall_time")
    assert run.logs("folder") == run.logs("s3")
    assert run.logs("s3")[0].count(".bin") == 3
    assert not {"./part/7.bin", "./part/8.bin"} & set(run.logs("s3")[0].split())
    assert folder.dataset_version == bucket.dataset_version != edited.dataset_version
    assert folder.definition_hash == bucket.definition_hash != edited.definition_hash
    assert "data: cannot read s3://absent: An error occurred (NoSuchBucket)" in absent.error
