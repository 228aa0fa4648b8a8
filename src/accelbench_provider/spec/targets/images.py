"""What the targets that run a container image have in common."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from accelbench_provider.errors import SpecError
from accelbench_provider.spec.base import Converted, field
from accelbench_provider.spec.catalog.hardware import Catalog, load_catalog
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.software import Build
from accelbench_provider.spec.targets.base import Target
from accelbench_provider.spec.templates import Template, unless_template
from accelbench_provider.spec.values import (
    Duration,
    Location,
    StrPath,
    TemplatedImage,
    TextOrTemplate,
)
from accelbench_provider.spec.workloads import Workload

T = TypeVar("T")


class ImageTarget(Target):
    """A target that runs the runner's container image."""

    image: Converted[TemplatedImage | None, TextOrTemplate] = field(default=None)
    """An image of your own. The default follows from `image_repository` and the release.

    `plan` pins it to its digest. EC2 takes one in ECR or a public registry. An SSH host pulls with
    its own `docker login`, and a `localhost/...` image is one that was built there. It may be a
    template.
    """
    max_image_age: Converted[Duration, timedelta | str] = field(default=timedelta(hours=36))
    """`plan` refuses a `nightly` image that is older than this."""
    catalog: Converted[Location | None, StrPath] = field(default=None)
    """A file that extends the catalog. The default is the fleet's. In Python, give an absolute
    path.
    """

    def build(self, workloads: Sequence[Workload]) -> Build | None:
        """Choose the build of torch for these workloads. Returns None if an `image` is named."""
        release = self._release(workloads)
        if self._image(workloads):
            return None
        return self._build(load_catalog(self.catalog), release, workloads)

    def check(self, workloads: Sequence[Workload]) -> None:
        super().check(workloads)
        self.build(workloads)

    def image_fields(
        self, settings: Settings, workloads: Sequence[Workload]
    ) -> dict[str, str | None]:
        """Return the `release` and `image` of the resolved target."""
        release, image = self._release(workloads), self._image(workloads)
        if build := self.build(workloads):
            image = build.image(settings.require("image_repository"), image_name(workloads))
            release = release or build.release
        return {"release": release, "image": image}

    def _release(self, workloads: Sequence[Workload]) -> str | None:
        """Return the release that is asked for. Until a template is rendered, any will do."""
        return unless_template(self._given_release(workloads))

    def _given_release(self, workloads: Sequence[Workload]) -> str | None:
        return self.release or _shared_value((w.release for w in workloads), "release")

    def _image(self, workloads: Sequence[Workload]) -> str | None:
        return self.image or _shared_value((workload.image for workload in workloads), "image")

    def _build(self, known: Catalog, release: str | None, workloads: Sequence[Workload]) -> Build:
        raise NotImplementedError


def unrendered_image(target: Target, workloads: Sequence[Workload]) -> Template | None:
    """Return the template that decides a target's image, as `image` or `release`, if one does."""
    if not isinstance(target, ImageTarget):
        return None
    deciding = target._image(workloads) or target._given_release(workloads)
    return deciding if isinstance(deciding, Template) else None


def image_name(workloads: Sequence[Workload]) -> str:
    """Name the image that the workloads share. Any image can run the built-in models."""
    special = (w.image_name for w in workloads if w.image_name != Workload.image_name)
    return _shared_value(special, "image") or Workload.image_name


def _shared_value(values: Iterable[T | None], what: str) -> T | None:
    """Return the one value that the workloads give, or None. Raises if they give several.

    A template may turn out to equal the others, so that is checked once it is rendered.
    """
    distinct = list(dict.fromkeys(value for value in values if value is not None))
    if templates := [value for value in distinct if isinstance(value, Template)]:
        return templates[0]
    if len(distinct) > 1:
        raise SpecError(
            f"workloads that share a machine share its {what}, and these ask for {distinct[0]} and "
            f"{distinct[1]}. Set `{what}` on the target, or split them into two fleets."
        )
    return distinct[0] if distinct else None
