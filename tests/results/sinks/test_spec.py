import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.sinks import BigQuery, WandB, Webhook, parse_sink


@pytest.mark.parametrize("text", ["my-p.d.t", "my-p:d.t", " `my-p.d.t` "])
def test_a_table_may_be_spelled_as_sql_or_as_the_console_does(text):
    assert parse_sink({"bigquery": text}) == BigQuery("my-p.d.t")


def test_a_project_may_have_a_domain():
    sink = BigQuery("example.com:my-p.d.t")
    assert (sink.project, sink.table) == ("example.com:my-p", "t")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("bigquery", "a sink is one of"),
        ({"bigqeury": "p.d.t"}, "Did you mean 'bigquery'"),
        ({"name": "a", "wand": "a/b"}, "Did you mean 'wandb'"),
        ({"name": "a"}, "Choose from: bigquery, wandb, webhook"),
        ({"bigquery": "p.d.t", "wandb": "a/b"}, "not both"),
        ({"bigquery": "p.d"}, "names no table"),
        ({"bigquery": "p.d.t", "layout": "xlml"}, "Give p.d."),
        ({"bigquery": "p.d.t`; DROP TABLE x"}, "is not a table"),
        ({"wandb": "project"}, "my-team/benchmarks"),
        ({"webhook": None}, "'webhook' is missing"),
    ],
)
def test_a_wrong_sink_is_refused_with_the_remedy(fields, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        parse_sink(fields)


def test_a_url_in_place_of_a_connection_is_refused_and_not_repeated():
    with pytest.raises(SpecError, match="Put the URL and the secret in a connection") as error:
        Webhook("https://example.com/token-1234")
    assert "1234" not in str(error.value)


def test_long_names_get_different_labels():
    labels = {WandB(f"team/{'x' * 100}{end}").label for end in "ab"}
    assert [len(label) for label in labels] == [63, 63]


@given(st.sampled_from(["bigquery", "wandb", "webhook"]), st.text("ab1.:/ -_é`\n", max_size=12))
def test_whatever_is_accepted_has_a_label_fit_for_a_task(kind, text):
    try:
        sink = parse_sink({kind: text})
    except SpecError:
        return
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,63}", sink.label)
    assert sink.changed() == sink
