import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench_provider import Command, Pytest, UserBenchmark
from accelbench_provider.errors import SpecError
from tests.runner.workloads.programs.helpers import ran

WRAPPERS = [
    "taskset -c 0",
    "taskset --cpu-list 0-3",
    "/usr/bin/env",
    "env -u HOME -C /tmp A=b",
    "nice -n 5",
    "timeout -s KILL -k 1 60",
    "numactl -C 0 --membind=0",
    "sudo -u bench -E --",
    "xargs -a list -n 1",
    "stdbuf -oL",
    "uv run --no-sync",
    "nsys profile -c none",
]
AS_CODE = [
    "bash -c 'echo {tag}'",
    "/bin/sh -ec 'echo {tag}'",
    "bash -lc 'echo {tag}'",
    "bash -eo pipefail -c 'echo {tag}'",
    "bash -c -e -- 'echo {tag}'",
    "bash -co pipefail 'echo {tag}'",
    "bash --norc +x -O extglob -c {tag}",
    "busybox ash -c 'echo {tag}'",
    "ksh93 -c 'echo {tag}'",
    "fish --command='echo {tag}'",
    "python -c 'print(\"{tag}\")'",
    "python3.12 -X dev -W error -uc 'print(\"{tag}\")'",
    ".venv/bin/python '-cprint(\"{tag}\")'",
    "python -m timeit -n 3 'len(\"{tag}\")'",
    "perl -Ilib -we 'print \"{tag}\"'",
    "ruby -r json -e 1 -e 'puts \"{tag}\"'",
    "node -pe '\"{tag}\"'",
    "node --require a.js --eval '\"{tag}\"'",
    "Rscript -e 'cat(\"{tag}\")'",
    "env -S 'python train.py {tag}'",
    "env '-iSpython train.py {tag}'",
    "env -u A '--split-string=python train.py {tag}'",
    "env -S 'bash -c' 'echo {tag}'",
    "su bench -c 'echo {tag}'",
    "flock /tmp/lock -c 'echo {tag}'",
    "sudo -u bench -i echo {tag}",
    "ssh host echo {tag}",
    "hyperfine 'python train.py {tag}'",
    "awk -v a=1 'BEGIN { print \"{tag}\" }'",
    "sed -n -e p -e s/a/{tag}/ file",
    "python launch.py bash -c 'echo {tag}'",
    "./mine \"bash -c 'echo {tag}'\"",
]
AS_TEXT = [
    "python train.py -c {tag}",
    "python -u -m train -c {tag} -e {tag}",
    "python -c 'import sys; print(sys.argv)' {tag} -c {tag}",
    "python train.py --mode parallel --tag {tag}",
    "bash run.sh -c {tag}",
    "bash -c 'echo \"$1\" ${tag} {{tag}}' bash {tag}",
    "perl -w script.pl -e {tag}",
    "env TAG={tag} python train.py -S {tag}",
    "taskset -c {tag} ./bench",
    "awk -v tag={tag} -f report.awk {tag}",
    "sudo -u bench ./bench -s {tag}",
    "nice -n 1 ./bench --mode watch -c {tag}",
    "llamafactory-cli eval --tag {tag}",
]

seeded = settings(derandomize=True, deadline=None, max_examples=8)
wrappers = st.lists(st.sampled_from(WRAPPERS), max_size=3)


def command(wrappers, line, **params):
    return Command(shlex.split(" ".join([*wrappers, line])), params=params)


@pytest.mark.parametrize("line", AS_CODE)
@seeded
@given(wrappers=wrappers)
def test_text_that_would_be_run_is_refused_behind_any_wrappers_and_a_number_is_not(line, wrappers):
    with pytest.raises(SpecError, match=r"would run the text of \{tag\} as code"):
        command(wrappers, line, tag="base")
    assert command(wrappers, line, tag=3).params == {"tag": 3}


@pytest.mark.parametrize("line", AS_TEXT)
@seeded
@given(wrappers=wrappers)
def test_text_that_stays_an_argument_is_taken_whatever_it_holds(line, wrappers):
    hostile = "bash -c 'touch RAN'; $(touch RAN)"
    assert command(wrappers, line, tag=hostile).params == {"tag": hostile}


@pytest.mark.parametrize(
    ("line", "default", "given"),
    [
        ("python {a} train.py", "-u", "-cimport os"),
        ("env {a} python train.py", "A=b", "-Stouch RAN"),
        ("{a} -c {b}", "./bench", "bash"),
        ("python {a} {b}", "train.py", "-c"),
    ],
)
def test_a_value_cannot_make_code_of_itself_or_of_another(line, default, given):
    others = {"b": "base"} if "{b}" in line else {}
    workload = command([], line, a=default, **others)
    for value in (given, [default, given]):
        with pytest.raises(SpecError, match="as code"):
            workload.changed(params={"a": value} | others)


def test_a_suites_interpreter_is_held_to_the_same_rule():
    shell = ["nice", "bash", "-c", 'TAG={tag} python "$@"', "bash"]
    with pytest.raises(SpecError, match="bash would run"):
        UserBenchmark("a", python=shell, params={"tag": "base"})
    with pytest.raises(SpecError, match="ssh would run"):
        Pytest("a", python="ssh host python", options="-k {tag}", params={"tag": "base"})
    assert Pytest("a", options="-c {tag}", params={"tag": "pytest.ini"})


def test_the_remedy_passes_any_text_through_real_wrappers_unchanged(tmp_path):
    tag = f"x'\"; touch {tmp_path}/RAN; $(touch {tmp_path}/RAN)"
    line = ["env", "nice", "timeout", "60", "bash", "-c", 'printf "%s|%s" "$TAG" "$1" > out', "-"]
    ran(tmp_path, Command([*line, "{tag}"], env={"TAG": "{tag}"}, params={"tag": tag}))
    assert (tmp_path / "out").read_text() == f"{tag}|{tag}"
    assert not (tmp_path / "RAN").exists()
