import pytest

from accelbench_provider import Command, Models, SshHost
from accelbench_provider.cli.request import make_request
from accelbench_provider.errors import SpecError
from accelbench_provider.images.options import ImageSources
from accelbench_provider.inputs.pinning import Pinner
from accelbench_provider.protocol.masking import Mask
from accelbench_provider.protocol.secret_names import inherited_secrets
from tests.runner.workloads.programs.helpers import plan_for

VALUE = "madeUp0123456789"
ISSUED = "hf_" + "madeUp" * 6
SECRET = """
    HF_TOKEN hf_token HUGGING_FACE_HUB_TOKEN WANDB_API_KEY OPENAI_KEY AWS_SECRET_ACCESS_KEY
    AWS_SESSION_TOKEN PGPASSWORD DB_PASS MYSQL_PWD GITHUB_PAT CLIENT_SECRET SECRET_KEY_BASE
    NGROK_AUTHTOKEN TOKEN_GITHUB API_KEY_2 apiKey SLACK_WEBHOOK_URL SENTRY_DSN GCP_CREDENTIALS
    SSH_PRIVATE_KEY HF_TOKEN_READONLY KEY SSHPASS DBPASS HTTP_AUTHORIZATION API_TOKENS
"""
NOT_SECRET = """
    TOKENIZERS_PARALLELISM MAX_NEW_TOKENS TOKENIZER PAD_TOKEN EOS_TOKEN_ID HF_TOKEN_PATH PWD OLDPWD
    PASSWORD_FILE SSH_AUTH_SOCK GOOGLE_APPLICATION_CREDENTIALS AWS_ACCESS_KEY_ID CACHE_KEY GPG_KEY
    KEY_VALUE_HEADS MONKEY XLA_DISABLE_PASSES FORWARD_PASS SECRET_NAME PYTHONPATH S3_KEY
"""


@pytest.mark.parametrize("name", SECRET.split())
def test_a_variable_named_as_a_secret_is_masked_if_inherited_and_refused_in_env(name):
    assert inherited_secrets({name: VALUE}) == [VALUE]
    with pytest.raises(SpecError, match=f"{name} is named as a secret.*`secrets`") as refusal:
        Command(["true"], env={name: VALUE})
    assert VALUE not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, VALUE) for name in NOT_SECRET.split()),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
        ("HF_TOKEN", ""),
        ("TOKEN_MERGE", "131072"),
        ("SSH_KEY", "/home/bench/.ssh/id"),
        ("TLS_KEY", "/etc/tls/key"),
        ("KEY", "accuracy"),
        ("DATABASE", "postgresql://airflow:airflow@db/airflow"),
        ("AIRFLOW_CONN_DB", '{"login": "airflow", "password": "airflow"}'),
        ("HOOK", "http://example.com:8080?mail=a@example.com"),
        ("SHARDS", "abfss://a-container-with-a-long-name@example.com/a"),
        ("SUITE", "sk-learn-logistic-regression-large"),
        ("REPOSITORY", "ssh://git@example.com/a.git"),
    ],
)
def test_a_setting_is_no_secret(name, value):
    assert inherited_secrets({name: value}) == []
    assert Command(["true"], env={name: value}).env == {name: value}


def test_a_login_in_a_url_is_a_secret_under_any_name():
    index = {"PIP_INDEX_URL": f"https://bench:{VALUE}@example.com/simple"}
    assert set(inherited_secrets(index)) == {VALUE}
    with pytest.raises(SpecError, match="PIP_INDEX_URL holds a login"):
        Command(["true"], env=index)


@pytest.mark.parametrize("key", ["X-Amz-Signature", "sig", "key", "access_token"])
def test_a_signed_url_is_refused_wherever_it_would_be_kept(key):
    url = f"https://example.com/a-1-py3-none-any.whl?key=a.pt&{key}={VALUE}"
    assert set(inherited_secrets({"WEIGHTS": url})) == {VALUE}
    for keeping in (
        lambda: Command(["true"], env={"WEIGHTS": url}),
        lambda: SshHost("lab", runtime="venv", packages=[url]),
        lambda: ImageSources(wheels=[url]),
    ):
        with pytest.raises(SpecError, match="login"):
            keeping()


def test_a_variant_and_a_parameter_are_no_way_around_the_refusal():
    with pytest.raises(SpecError, match="HF_TOKEN is named as a secret"):
        Models("mlp", variants={"gated": {"env": {"HF_TOKEN": VALUE}}})
    with pytest.raises(SpecError, match="HF_TOKEN is named as a secret"):
        Command(["true"], env={"HF_TOKEN": "{given}"}, params={"given": ""})


@pytest.mark.parametrize(
    "setting",
    """PROMPT_TOKEN=1024 RNG_KEY=42 NUM_KEYS=1000 N_PASS=3 LLVM_PASS=licm TOKEN_DTYPE=int32
    TOKEN_MIXER=pool EVAL_KEY=accuracy SHARD_KEY=user_id FILE_PAT=*.json THINK_TOKEN=<think>
    """.split(),  # noqa: SIM905
)
def test_a_benchmarks_own_keys_and_tokens_are_taken_in_env_and_as_parameters(setting):
    name, value = setting.split("=")
    assert Command(["true"], env={name: value}).env == {name: value}
    assert Command(["true", f"{{{name}}}"], params={name: value}).params == {name: value}


@pytest.mark.parametrize(
    ("name", "value"),
    [("DB_PASS", "postgres"), ("API_KEY", "sesame"), ("HF_TOKEN", "sesame"), ("MY_PW", "1234")],
)
def test_a_weak_secret_is_refused_under_a_name_that_has_no_other_meaning(name, value):
    with pytest.raises(SpecError, match="is named as a secret"):
        Command(["true"], env={name: value})


def test_a_parameter_with_an_ambiguous_name_can_be_passed_through_env():
    job = Command(["true"], env={"LOSS_KEY": "{loss_key}"}, params={"loss_key": "loss"})
    assert job.env == {"LOSS_KEY": "{loss_key}"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AIRFLOW_CONN_DB", f'{{"conn_type": "postgres", "login": "a", "password": "{VALUE}"}}'),
        ("DOCKER_CONFIG_JSON", f'{{"auths": {{"example.com": {{"auth": "{VALUE}"}}}}}}'),
        ("DATABASE", f"host=db user=a password={VALUE} port=5"),
        ("AZURE_STORAGE_CONNECTION_STRING", f"AccountName=a;AccountKey={VALUE};Suffix=b"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer {VALUE}"),
        ("HUB", ISSUED),
    ],
)
def test_a_secret_within_an_inherited_value_is_masked_under_any_name(name, value):
    masked = Mask(inherited_secrets({name: value})).text(value)
    assert masked == value.replace(VALUE, "***").replace(ISSUED, "***")


@pytest.mark.parametrize(
    "fields",
    [
        {"command": ["download", "--token", ISSUED]},
        {"command": ["true"], "setup": f"huggingface-cli login --token {ISSUED}"},
        {"command": ["true"], "env": {"HUB": ISSUED}},
        {"command": ["true", "{tag}"], "params": {"tag": ["base", ISSUED]}},
    ],
)
def test_an_issued_token_is_refused_wherever_a_workload_would_store_it(fields):
    with pytest.raises(SpecError, match=r"holds an access token.*`secrets`") as refusal:
        Command(**fields)
    assert ISSUED not in str(refusal.value)


@pytest.mark.parametrize(
    ("param", "variables"),
    [
        (f"hf_token={VALUE}", {}),
        (f"tag=https://bench:{VALUE}@example.com", {}),
        (f"tag={ISSUED}", {}),
        (f"tag=--key={VALUE}", {"WANDB_API_KEY": VALUE}),
        (f"tag={VALUE}", {"LAB": VALUE}),
    ],
)
def test_a_secret_that_is_given_as_a_parameter_is_refused(tmp_path, monkeypatch, param, variables):
    (fleet := tmp_path / "fleet.yaml").write_text(
        "name: a\ntargets: [{local: cpu}]\nworkload:\n  kind: command\n  secrets: {A: 'env:LAB'}\n"
        "  command: echo {tag} {hf_token}\n  params: {tag: base, hf_token: ''}\n"
    )
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert make_request(fleet, params=["tag=other"]).form == {"tag": "other"}
    with pytest.raises(SpecError, match=r"parameters are stored.*`secrets`") as refusal:
        make_request(fleet, params=[param])
    assert "madeUp" not in str(refusal.value)


def test_airflow_needs_no_copy_of_a_variable_that_an_ssh_host_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB", VALUE)
    files, plan = plan_for(tmp_path, Command(["true"], secrets={"A": "env:LAB"}))
    monkeypatch.delenv("LAB")
    assert Pinner(files).pinned(plan, is_remote=True) == plan
    with pytest.raises(SpecError, match="LAB is not set where `plan` runs"):
        Pinner(files).pinned(plan, is_remote=False)
