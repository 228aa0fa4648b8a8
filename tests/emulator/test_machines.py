import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.emulator.helpers import HOME, IMAGE, L4, PARENT, eventually

PRELUDE = Path(__file__).with_name("boot.sh").read_text()
DEVICE = "--privileged --net=host"


def boot(live, script, name="q", **node):
    live.cloud.add_bucket("b", live.folder / "b")
    metadata = {"startup-script": PRELUDE + script, "image": IMAGE, "out": str(live.folder / "b")}
    live.queue(name, node={"metadata": metadata, **node})


def written(live, name):
    path = live.folder / "b" / name
    return eventually(lambda: path.exists() and path.read_text())


def test_a_worker_reads_its_metadata_reports_and_deletes_itself(live):
    script = """
        meta instance/guest-attributes/bench/phase -X PUT --data done
        bare=$(curl -s -o /dev/null -w '%{http_code}' "$GCE_METADATA_HOST/computeMetadata/v1/a")
        echo "$(meta instance/zone) $bare $(type -P shutdown)" | upload seen
        until [ -e "$OUT/go" ]; do sleep 0.05; done
        zone=$(meta instance/zone) queued=$(meta instance/attributes/queued-resource-name)
        path=projects/$(meta project/project-id)/locations/${zone##*/}/queuedResources/$queued
        curl -X DELETE -H "Authorization: Bearer $(token)" \
            "$ACCELBENCH_TPU_ENDPOINT/v2/$path?force=true"
    """
    boot(live, script)
    stand_in = live.folder / "cloud" / "bin" / "shutdown"
    assert written(live, "seen") == f"projects/1/zones/us-central1-a 403 {stand_in}\n"
    found = live.tpu.get_guest_attributes({"name": f"{PARENT}/nodes/q", "query_path": "bench/"})
    assert found.guest_attributes[0].query_value.items[0].value == "done"
    (live.folder / "b" / "go").touch()
    eventually(lambda: not live.cloud.resources())


def test_docker_refuses_as_docker_does(live):
    live.faults.unpullable_image.set(times=1, resource=live.digest)
    script = f"""
        attempt() {{ said=$(docker "$@" 2>&1); echo "$? ${{said//$'\\n'/ }}"; }}
        {{
            attempt pull "$IMAGE"
            echo stale | attempt login -u oauth2accesstoken --password-stdin us-docker.pkg.dev
            login
            attempt pull "$IMAGE-absent"
            attempt pull "${{IMAGE%:*}}@{live.digest}"
            attempt pull "${{IMAGE%:*}}@{live.digest}"
            attempt run --gpus all "$IMAGE"
            attempt run --shm-size=big "$IMAGE"
            attempt run --name one "$IMAGE" 'echo said; exit 3'
            attempt run --name one "$IMAGE" true
            attempt rm -f one
            attempt stop one
        }} | upload seen
    """
    boot(live, script)
    expected = [
        ("1", "Unauthenticated request"),
        ("1", "authentication failed"),
        ("1", "manifest unknown"),
        ("1", "denied: Permission"),
        ("0", "Downloaded newer image"),
        ("125", "could not select device driver"),
        ("125", "invalid argument"),
        ("3", "said"),
        ("125", "already in use"),
        ("0", "one"),
        ("1", "No such container"),
    ]
    for line, (code, wording) in zip(written(live, "seen").splitlines(), expected, strict=True):
        assert (line.split()[0], wording in line) == (code, True), line


@pytest.mark.parametrize(
    ("runtime", "device"), [("tpu-ubuntu2204-base", "cpu"), ("v2-alpha-tpuv6e", "")]
)
def test_a_container_has_a_clean_environment_and_the_device_it_can_reach(
    live, monkeypatch, runtime, device
):
    monkeypatch.setenv("PRIVATE", "leaked")
    monkeypatch.setenv("ACCELBENCH_TEST_KEPT", "kept")
    script = f"""
        login
        show='echo "$ACCELBENCH_EMULATED_DEVICE,$A,$WORKER,$ACCELBENCH_TEST_KEPT,$PRIVATE$OUT$(ls)"'
        {{
            docker run --rm {DEVICE} -e 'A=$(x) =' -e WORKER "$IMAGE" "$show"
            docker run --rm --privileged "$IMAGE" "$show"
        }} | upload seen
    """
    boot(live, script, runtime_version=runtime)
    assert written(live, "seen").splitlines() == [f"{device},$(x) =,0,kept,", ",,,kept,"]


def test_stop_sends_sigterm_first(live):
    script = """
        login
        docker run --name one -e OUT "$IMAGE" 'trap "exit 7" TERM; touch $OUT/up; sleep 99 & wait' &
        until [ -e "$OUT/up" ]; do sleep 0.05; done
        docker stop -t 60 one
        wait $!
        echo $? | upload seen
    """
    boot(live, script)
    assert written(live, "seen") == "7\n"


@pytest.mark.parametrize("end", ["reboot", "preempt", "delete", "close"])
def test_every_process_ends_with_its_machine(live, end):
    script = """
        if [ -e "$ACCELBENCH_STATE/booted" ]; then echo again | upload second; exit; fi
        touch "$ACCELBENCH_STATE/booted"
        (setsid sh -c 'echo $$ > $OUT/daemon; exec sleep 99' &)
        login
        docker run -e OUT "$IMAGE" '(setsid sleep 99 & echo $! > $OUT/inside); sleep 99' &
    """
    boot(live, script)
    processes = [psutil.Process(int(written(live, name))) for name in ("daemon", "inside")]
    if end == "delete":
        live.unqueue(force=True)
        eventually(lambda: not live.cloud.resources())
    elif end == "close":
        live.cloud.close()
    else:
        getattr(live.cloud, end)("q")
    assert not any(process.is_running() for process in processes)
    if end == "reboot":
        assert written(live, "second") == "again\n"


def test_a_slices_workers_share_one_slot_and_other_machines_wait(live):
    work = """login; docker run -e OUT -e WORKER "$IMAGE" 'echo up > $OUT/$WORKER; sleep 99'"""
    boot(live, work, accelerator_type="v4-16")
    assert written(live, "0") == written(live, "1")
    boot(live, """login; docker run -e OUT "$IMAGE" 'echo up > $OUT/late'""", "late")
    eventually(lambda: list(live.folder.glob("cloud/containers/late-*")))
    assert not (live.folder / "b" / "late").exists()
    live.cloud.preempt("q")
    assert written(live, "late") == "up\n"


def test_a_pod_runs_its_images_entrypoint(live):
    live.cloud.add_cluster(*HOME)
    live.cloud.add_node_pool(*HOME, "theirs", **L4)
    arguments = ['echo "$ACCELBENCH_EMULATED_DEVICE"; exit 4']
    live.submit(main={"args": arguments, "terminationMessagePolicy": "FallbackToLogsOnError"})
    eventually(lambda: "Failed" in live.conditions())
    ended = live.pods()[0].status.container_statuses[0].state.terminated
    assert (ended.exit_code, ended.message) == (4, "cpu\n")


def test_a_container_does_not_outlive_an_emulator_that_dies(tmp_path):
    code = """if True:
        import pathlib, sys
        from accelbench_provider.emulator import ContainerConfig, RegistryImage, ProcessExecutor
        command = ["sh", "-c", f"echo $$ > {sys.argv[1]}/pid; exec sleep 99"]
        container = ContainerConfig("c", RegistryImage("", "", ()), command, {}, False, "")
        ProcessExecutor(pathlib.Path(sys.argv[1])).run(container)
        input()
    """
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE
    ) as emulator:
        pid = tmp_path / "pid"
        container = psutil.Process(int(eventually(lambda: pid.exists() and pid.read_text())))
        emulator.kill()
    eventually(lambda: not container.is_running())
