"""Choosing which images to build. DAG files import this, so it imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.options import Device
from accelbench_provider.spec.catalog.hardware import Catalog
from accelbench_provider.spec.fleet import Fleet
from accelbench_provider.spec.software import Build, cuda_build, parse_cuda, tpu_build
from accelbench_provider.spec.targets.images import ImageTarget, image_name, unrendered_image
from accelbench_provider.spec.values import parse_release

# Without a GPU's name, the build is chosen for one that every build supports.
_ANY_GPU = "H100"


@dataclass(frozen=True)
class ImageRequest:
    """One image to build: its name, such as `runner`, and its build of torch."""

    name: str
    build: Build
    # The user's extension of the catalog.
    catalog: str | None = None

    def image(self, repository: str) -> str:
        return self.build.image(repository, self.name)


def images_of(fleet: Fleet) -> list[ImageRequest]:
    """List each image that the fleet needs, once. A target that names its `image` needs none."""
    for target in (target for target in fleet.targets if isinstance(target, ImageTarget)):
        if unrendered_image(target, fleet.workloads) and target.build(fleet.workloads):
            raise SpecError(
                f"the release of {target.label} is a template, so its image is not known before a "
                "run. Build each release that it may give, with `accelbench image build --release`."
            )
    # Another GPU may need another CUDA build.
    others = (t.on_machine(name) for t in fleet.targets for name in t.machine_types)
    requests = (
        ImageRequest(image_name(fleet.workloads), build, target.catalog)
        for target in (*fleet.targets, *others)
        if isinstance(target, ImageTarget) and (build := target.build(fleet.workloads))
    )
    return list(dict.fromkeys(requests))


def choose_build(
    catalog: Catalog,
    release: str | None,
    device: Device | None,
    cuda: str | None,
    gpu: str | None,
    xla: bool,
    is_candidate: bool,
) -> Build:
    """Turn the command's options into a build of torch.

    `is_candidate` means that the user brings wheels or an index, so the catalog need not have it.
    """
    release, cuda = release and parse_release(release), cuda and parse_cuda(cuda)
    if cuda or gpu or xla:
        if device not in (None, "cuda"):
            raise SpecError(
                f"--cuda, --gpu and --xla do not go with --device {device}. Remove one."
            )
        device = "cuda"
    if device == "tpu":
        return Build(release, "tpu") if release and is_candidate else tpu_build(catalog, release)
    if device != "cuda":
        return Build(release or catalog.release_names()[-1], "cpu")
    if release and is_candidate and cuda and not gpu:
        return Build(release, "cuda", cuda, xla)
    if release and is_candidate and not catalog.find_release(release):
        raise SpecError(f"the catalog has no CUDA builds of {release}. Give --cuda, and not --gpu.")
    return cuda_build(catalog, release, catalog.gpu(gpu or _ANY_GPU)[0], cuda, xla)
