"""Which commits `plan` trusts, and what it does about the others."""

import random

import pytest

from accelbench_provider import (
    AccelbenchError,
    SpecError,
    benchmark,
    benchmark_dag,
    bisect_revisions,
)
from accelbench_provider.inputs import git as fetching
from accelbench_provider.protocol.workspace import SourceRequest
from accelbench_provider.spec.trust import trust_of
from tests.comparison.helpers import Run, dag_of, here, job
from tests.runner.sandbox.helpers import add_image, need_namespaces, pool, tpu_vm
from tests.runner.workloads.programs.helpers import commit, git
from tests.support.command import accelbench

pytestmark = pytest.mark.slow

KEPT = "here cannot isolate it, because it is a machine that you keep"


def planned(dag, **form):
    return Run(dag, **form).do("plan").files.plan()


def refusal(dag, **form):
    run = Run(dag, **form)
    with pytest.raises(AccelbenchError) as raised:
        run.do("plan")
    assert run.files.read("plan.json") is None
    return str(raised.value)


def nightly(results, workload, on=None):
    with benchmark_dag("nightly", results=results, deferrable=False) as dag:
        benchmark(workload, on=on or here())
    return dag


@pytest.mark.parametrize(
    "form",
    [
        {"base": "main", "pull_request": 7},
        {"base": "main", "head": "{fork}"},
        {"base": "main", "head": "refs/pull/7/head"},
        {"base": "main", "head": "pull/7/head"},
        {"base": "{fork}", "head": "main"},
        {"base": "main", "head": "{fork}", "vouch": "{main}"},
    ],
)
def test_a_forks_commit_is_refused_on_a_kept_machine_however_it_is_named(project, tmp_path, form):
    (fork,) = project.fork({})
    form = {key: str(value).format(fork=fork, main=project.main) for key, value in form.items()}
    said = refusal(dag_of(tmp_path / "results", job(project)), **form)
    assert KEPT in said
    assert f"--param vouch={fork}`" in said


@pytest.mark.parametrize("ref", ["{fork}", "refs/pull/7/head"])
@pytest.mark.parametrize("is_on_the_form", [True, False])
def test_a_sources_ref_is_judged_like_a_head(project, tmp_path, ref, is_on_the_form):
    (fork,) = project.fork({})
    ref = ref.format(fork=fork)
    source, params = {"git": str(project), "ref": "{at}"}, {"at": "main" if is_on_the_form else ref}
    dag = nightly(tmp_path / "results", job(project, source=source, params=params))
    form = {"at": ref} if is_on_the_form else {}
    assert KEPT in refusal(dag, **form)
    assert "vouch" in dag.params
    assert planned(dag, minute=1, vouch=fork.upper(), **form).sandbox is None


def test_a_branch_of_another_repository_proves_nothing(project, tmp_path):
    theirs = tmp_path / "theirs"
    git(tmp_path, "clone", "-q", str(project), str(theirs))
    fork = commit(theirs, {"log": "theirs"})
    dag = dag_of(tmp_path / "results", job(project))
    assert fork in refusal(dag, repository=str(theirs), base=project.main, head="main")
    assert not planned(
        dag, minute=1, repository=str(theirs), base=project.old, head=project.main
    ).sandbox

    workload = job(project, source={"git": "{from}"}, params={"from": str(project)})
    assert fork in refusal(nightly(tmp_path / "results", workload), **{"from": str(theirs)})


def test_a_fleet_with_no_repository_trusts_no_commit_and_a_folder_is_one(project, tmp_path):
    form = {"repository": str(project), "base": project.old, "head": "main"}
    said = refusal(dag_of(tmp_path / "results", job(project, source=None)), **form)
    assert f"vouch={project.old},{project.main}" in said
    dag = dag_of(tmp_path / "results", job(project, source={"folder": str(project)}))
    assert planned(dag, minute=1, **form).sandbox is None


def test_a_bisection_needs_a_vouch_for_each_commit_that_it_may_run(project, tmp_path):
    first, last = project.fork({}, {})
    dag = dag_of(tmp_path / "results", job(project), bisect_revisions)
    assert f"vouch={first}`" in refusal(dag, good=project.old, bad=last, vouch=last)
    assert not planned(dag, minute=1, good=project.old, bad=last, vouch=[first, last]).sandbox


def test_a_vouch_does_not_follow_a_branch_that_has_moved(project, tmp_path):
    read, pushed = project.fork({}, {})
    dag = dag_of(tmp_path / "results", job(project))
    assert pushed in refusal(dag, base="main", pull_request=7, vouch=read)


def test_a_branch_that_is_named_like_a_commit_does_not_pass_for_it(project, tmp_path, monkeypatch):
    """A bisection fetches its commits by hash, after `plan` has judged them."""
    git(project.folder, "update-ref", f"refs/heads/{project.old}", project.fork({})[0])
    # With this protocol, a server gives out only what a ref names.
    old_protocol = {"COUNT": "1", "KEY_0": "protocol.version", "VALUE_0": "0"}
    for key, value in old_protocol.items():
        monkeypatch.setenv(f"GIT_CONFIG_{key}", value)
    (clone := tmp_path / "clone").mkdir()
    assert (
        fetching.check_out(SourceRequest(str(project), project.old), None, clone, bool)
        == project.old
    )


def test_only_full_hashes_vouch():
    dice = random.Random(0)
    for _ in range(300):
        lengths = [dice.choice([7, 39, 40, 40, 40, 41, 64]) for _ in range(dice.randint(1, 3))]
        given = ["".join(dice.choices("0123456789abcdefABCDEF", k=n)) for n in lengths]
        given += dice.choice([[], [], [], ["main"], ["all"], ["*"], ["g" * 40]])
        value = dice.choice([given, ",".join(given), " ".join(given), ", ".join(given)])
        if all(len(word) in (40, 64) and "g" not in word for word in given):
            assert set(trust_of([], value).vouched) == {word.lower() for word in given}
        else:
            with pytest.raises(SpecError, match="is not a commit's full hash"):
                trust_of([], value)


@pytest.mark.parametrize("seed", range(3))
def test_the_commits_that_are_reached_are_those_that_git_says_a_ref_contains(tmp_path, seed):
    dice, folder = random.Random(seed), tmp_path / "project"
    commits = [commit(folder, {"log": "first"})]
    tree = git(folder, "rev-parse", "HEAD^{tree}")
    for number in range(12):
        parents = [f"-p{parent}" for parent in set(dice.choices(commits, k=dice.randint(1, 2)))]
        commits.append(new := git(folder, "commit-tree", *parents, "-m", str(number), tree))
        kind = dice.choice(["heads", "tags", "annotated", *["pull", "remotes/fork", "notes"] * 2])
        if kind == "annotated":
            git(folder, "tag", "-am", "tag", f"v{number}", new)
        else:
            git(folder, "update-ref", f"refs/{kind}/n{number}", new)
    contains = ("for-each-ref", "refs/heads", "refs/tags", "--contains")
    wanted = [one for one in commits if not git(folder, *contains, one)]
    (tmp_path / "clone").mkdir()
    assert (
        fetching.unreached(SourceRequest(str(folder)), None, tmp_path / "clone", commits) == wanted
    )
    assert 0 < len(wanted) < len(commits)


def test_an_untrusted_commit_gets_no_submodule_that_only_we_can_read(
    project, tmp_path, monkeypatch
):
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    private = commit(tmp_path / "private", {"plans.txt": "ours"})
    modules = f'[submodule "s"]\npath = s\nurl = {tmp_path / "private"}\n'
    git(project.folder, "checkout", "-q", "--detach")
    (project.folder / ".gitmodules").write_text(modules)
    git(project.folder, "update-index", "--add", "--cacheinfo", f"160000,{private},s")
    git(project.folder, "add", ".gitmodules")
    git(project.folder, "commit", "-qm", "a submodule")
    fork = git(project.folder, "rev-parse", "HEAD")
    workload = job(project, source={"git": str(project), "submodules": True})
    dag = dag_of(tmp_path / "results", workload)
    assert "submodules are fetched only over https" in refusal(dag, base="main", head=fork)
    assert planned(dag, minute=1, base="main", head=fork, vouch=fork).sandbox is None


def test_a_parameter_cannot_send_the_token_to_another_host(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-token")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, host in enumerate(("ours", "theirs")):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", f"url.{project}.insteadOf")
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", f"https://{host}.example/a.git")
    source, params = {"git": "{url}", "token": "env:TOKEN"}, {"url": "https://ours.example/a.git"}
    dag = nightly(tmp_path / "results", job(project, source=source, params=params))
    plans = [planned(dag), planned(dag, minute=1, url="https://theirs.example/a.git")]
    assert [plan.workloads[0].workspace.source.token for plan in plans] == ["env:TOKEN", None]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        (pool(node_pool="theirs"), "the pool theirs is shared"),
        (tpu_vm("v5e-16"), "its hosts need the network"),
    ],
)
def test_a_rented_target_that_cannot_isolate_is_refused_too(project, cloud, target, reason):
    (fork,) = project.fork({})
    workload = job(project, source={"git": str(project), "ref": fork})
    assert reason in refusal(nightly("gs://results", workload, target))
    assert cloud.resources() == []


def test_untrusted_code_is_not_run_between_two_images(project, cloud):
    workload = job(project, source={"git": str(project), "ref": project.fork({})[0]})
    dag = dag_of("gs://results", workload, on=[pool()])
    assert "the sides are images" in refusal(dag, between="releases", base="2.8", head="2.9")


def test_an_image_whose_runner_would_ignore_the_sandbox_is_refused(project, cloud):
    need_namespaces()
    add_image(cloud, protocol=4)
    dag = dag_of("gs://results", job(project), on=[pool()])
    assert "Rebuild the image" in refusal(dag, base="main", head=project.fork({})[0])


@pytest.mark.parametrize("is_vouched", [False, True])
def test_only_an_untrusted_job_loses_its_secrets_and_may_make_a_sandbox(project, cloud, is_vouched):
    need_namespaces()
    add_image(cloud)
    (fork,) = project.fork({})
    workload = job(project, secrets={"KEY": "kubernetes:keys/one"})
    dag = dag_of("gs://results", workload, on=[pool()])
    run = Run(dag, base="main", head=fork, vouch=fork if is_vouched else None).do("plan")
    plan = run.files.plan()
    assert bool(plan.workloads[0].workspace.secrets) is is_vouched
    assert ("kubernetes_secrets" in plan.target_spec) is is_vouched
    assert (plan.sandbox and plan.sandbox.commits) == (None if is_vouched else (fork,))
    assert [fork in note for note in plan.contest.notes] == ([] if is_vouched else [True])


@pytest.mark.parametrize(
    ("kind", "params"), [("compare: true", ["base=main", "head={}"]), ("", ["at={}"])]
)
def test_on_the_command_line_a_refusal_is_bad_input(project, tmp_path, kind, params):
    (fork,) = project.fork({})
    (fleet := tmp_path / "fleet.yaml").write_text(
        f"name: library\nresults: results\n{kind}\ntargets: [local: cpu]\nworkload:\n"
        "  kind: command\n  command: python bench.py\n  params: {at: main}\n"
        f'  source: {{git: "{project}", ref: "{{at}}"}}\n'
    )
    done = accelbench("run", fleet, *(f"--param={param.format(fork)}" for param in params))
    assert done.returncode == 2
    assert f"vouch={fork}" in done.stderr
