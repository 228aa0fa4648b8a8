"""The entries of the catalog's EC2 instance types."""

from __future__ import annotations

from accelbench_provider.spec.base import Spec
from accelbench_provider.spec.catalog.entries import Price
from accelbench_provider.spec.values import Count


class InstanceType(Spec):
    gpu: str
    count: Count = 1
    price: Price
    spot_price: Price | None = None
