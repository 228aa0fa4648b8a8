"""Running every check of one fleet, and summarising the results."""

from __future__ import annotations

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelbench_provider.auth.base import Credentials
from accelbench_provider.auth.stores import store_opener
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners.base import Scope
from accelbench_provider.provisioners.check_results import (
    CheckFailed,
    CheckResult,
    result_of_error,
    run_check,
)
from accelbench_provider.provisioners.doctor import Doctor, DoctorContext
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.settings import Settings
from accelbench_provider.spec.targets.images import unrendered_image
from accelbench_provider.stores import Store, scheme_of
from accelbench_provider.stores.folder import FolderStore
from accelbench_provider.target_kinds import kind_of, load

_BUCKET_CHECKS = {
    "gs": ".provisioners.gcp.doctor:check_bucket",
    "s3": ".provisioners.aws.doctor:check_bucket",
}


def check_fleet(
    selections: Mapping[str, Selection], settings: Settings, credentials: Credentials
) -> Iterator[CheckResult]:
    """Check the settings, the results location and then each cloud's targets. Rents nothing."""
    by_doctor: dict[str, list[Selection]] = defaultdict(list)
    for label, selection in selections.items():
        if selection.skipped:
            continue
        try:
            target = selection.target.resolved(settings, selection.workloads)
            if template := unrendered_image(selection.target, selection.workloads):
                detail = f"its image follows from {template}, which only a run can render"
                remedy = "To check the target, write the value out in a copy of the fleet file."
                yield CheckResult("unchecked", "image", label, detail, remedy)
                continue
        except SpecError as error:
            remedy = "Its other checks wait on this."
            yield CheckResult("failed", "settings", label, str(error), remedy)
        else:
            by_doctor[kind_of(target).doctor].append(replace(selection, target=target))
    context = DoctorContext(settings, _scope(settings, credentials))
    yield from _check_results_location(context)
    for name, group in by_doctor.items():
        doctor: Doctor = load(name)
        yield from doctor(group, context)


def passed(results: Sequence[CheckResult]) -> bool:
    """Whether every check is ok. One that could not be made has not passed."""
    return all(result.status == "ok" for result in results)


def summary(results: Sequence[CheckResult]) -> str:
    counts = Counter(result.status for result in results)
    return f"{counts['ok']} ok, {counts['failed']} failed, {counts['unchecked']} unchecked"


def _scope(settings: Settings, credentials: Credentials) -> Scope:
    """Return a scope for the provisioners. They write nothing to its store, so any will do."""
    store: Store = FolderStore(Path())
    with contextlib.suppress(SpecError):
        store = store_opener(credentials, settings)(settings.require("results"))
    return Scope("doctor", GroupFiles(store, "doctor", "doctor", "doctor"), credentials)


def _check_results_location(context: DoctorContext) -> Iterator[CheckResult]:
    try:
        url = context.settings.require("results")
    except SpecError as error:
        yield result_of_error("settings", "results", error)
        return
    if scheme_of(url) == "file":
        yield run_check("folder", url, _check_folder, Path(url))
    else:
        yield from load(_BUCKET_CHECKS[scheme_of(url)])(url, context)


def _check_folder(folder: Path) -> str:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise CheckFailed(f"{nearest} is not a folder", "Set `results` to another location.")
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        raise CheckFailed(f"{nearest} cannot be written", "Change its permissions, or `results`.")
    return "may be written"
