"""When a sink may use plain HTTP. These tests only construct a writer, and send nothing."""

from types import SimpleNamespace

import pytest

from accelbench_provider.errors import SpecError
from accelbench_provider.results.sinks.base import SinkConnection
from accelbench_provider.results.sinks.wandb import WandBWriter
from accelbench_provider.results.sinks.webhook import WebhookWriter
from accelbench_provider.spec.sinks import WandB, Webhook


@pytest.mark.parametrize(
    ("kind", "sink"),
    [(WebhookWriter, Webhook("far")), (WandBWriter, WandB("a/b", connection="far"))],
)
def test_a_key_goes_unencrypted_to_another_machine_only_if_that_is_spelled_out(
    kind, sink, monkeypatch
):
    def client(host):
        login = SinkConnection("http", host, password="0" * 40)
        return kind(sink, SimpleNamespace(login=lambda connection: login), False)

    monkeypatch.delenv("WANDB_MODE", raising=False)
    with pytest.raises(SpecError, match="'far' would be reached without encryption"):
        client("perf.invalid/in")
    for host in ("https://perf.invalid/in", "http://perf.invalid/in", "127.0.0.1"):
        assert client(host).destination
