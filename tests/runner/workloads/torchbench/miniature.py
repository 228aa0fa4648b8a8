"""Workloads on the small checkout beside this file."""

from pathlib import Path

from accelbench_provider import TorchBench

CHECKOUT = Path(__file__).with_name("checkout")
MODELS = sorted(path.parent.name for path in CHECKOUT.glob("*/models/*/__init__.py"))


def suite(models="all", **options):
    defaults = {"checkout": CHECKOUT, "backends": "eager", "steps": 2, "min_time": "1ms"}
    return TorchBench(models, **defaults | options)
