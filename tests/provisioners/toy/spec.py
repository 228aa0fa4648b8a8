from typing import ClassVar

from accelbench_provider.spec.targets import Target


class ToyVm(Target):
    """A toy machine: `toy: small`."""

    stores: ClassVar[tuple[str, ...]] = ("gs",)
    place_keys: ClassVar[tuple[str, ...]] = ("connection",)

    toy: str
    connection: str = "toy_default"

    @property
    def default_name(self):
        return f"toy-{self.toy}"

    @property
    def device(self):
        return "cpu"

    @property
    def hourly_price(self):
        return 3.0
