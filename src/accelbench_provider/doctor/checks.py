"""Every check of one fleet, from its credentials to its quota."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from accelbench_provider.doctor import project, results, software, tpu
from accelbench_provider.doctor.caller import LOG_IN, Caller
from accelbench_provider.doctor.demands import choices
from accelbench_provider.doctor.findings import CheckResult, attempt, finding_of
from accelbench_provider.doctor.gke import ClusterChecks
from accelbench_provider.doctor.needs import uses_of
from accelbench_provider.doctor.quota import Quota
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.layout import GroupFiles
from accelbench_provider.provisioners.base import Credentials, ProvisionError, Scope, store_opener
from accelbench_provider.provisioners.gcp.gke_pools import Pools
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.spec.targets import GkePool, Target, TpuVm
from accelbench_provider.spec.targets.gke import AUTOPILOT
from accelbench_provider.spec.targets.google import GoogleTarget
from accelbench_provider.stores import Store, scheme_of
from accelbench_provider.stores.folder import FolderStore

# A connection, and the accounts that it impersonates.
Login = tuple[str, tuple[str, ...]]


def check_fleet(
    selections: Mapping[str, Selection], settings: Settings, credentials: Credentials
) -> Iterator[CheckResult]:
    # The provisioners' checks want a scope, though they write nothing to its store.
    store: Store = FolderStore(Path())
    with contextlib.suppress(SpecError):
        store = store_opener(credentials, settings)(settings.require("results"))
    scope = Scope("doctor", GroupFiles(store, "doctor", "doctor", "doctor"), credentials)
    rented: list[GoogleTarget] = []
    for label, selection in selections.items():
        if selection.skipped:
            continue
        try:
            target = selection.target.resolved(settings, selection.workloads)
        except SpecError as error:
            yield CheckResult(
                "failed", "settings", label, str(error), "Its other checks wait on this."
            )
            continue
        if isinstance(target, GoogleTarget):
            # From here on, the target alone says how many machines it takes and how they are tuned.
            shards, tuning = (
                target.shard_count(selection.workloads),
                target.tuning_of(selection.workloads),
            )
            rented.append(target.changed(shards=shards, tuning=tuning))
        else:
            yield from _outside_google(target, selection, scope)

    in_bucket = (settings.results or "").startswith("gs://")
    callers: dict[Login, Caller] = {}
    for login in dict.fromkeys([*[_login(settings)] * in_bucket, *map(_login, rented)]):
        yield _log_in(login, credentials, callers)
    yield _results(settings, callers.get(_login(settings)), credentials)

    groups: dict[tuple[Login, str], list[GoogleTarget]] = defaultdict(list)
    for target in rented:
        if _login(target) in callers:
            groups[_login(target), str(target.project)].append(target)
        else:
            yield _without_credentials("target", target.label)
    for (login, name), targets in groups.items():
        yield from _project(callers[login], name, targets)
        for target in targets:
            yield from _target(callers[login], target, scope)
    reachable = [target for targets in groups.values() for target in targets]
    yield from _quota(reachable, callers, scope, settings.max_machines)


def _outside_google(target: Target, selection: Selection, scope: Scope) -> Iterator[CheckResult]:
    check, label = "target" if target.is_remote else "torch", target.label
    yield (found := attempt(check, label, partial(software.check_torch, target, selection, scope)))
    if target.is_remote and found.status == "ok":
        yield attempt("teardown", label, partial(software.check_listing, target, scope))


def _login(user: Settings | GoogleTarget) -> Login:
    return user.connection or DEFAULT_CONNECTION, tuple(user.impersonation_chain or ())


def _log_in(login: Login, credentials: Credentials, callers: dict[Login, Caller]) -> CheckResult:
    subject = " as ".join([login[0], *login[1]])
    try:
        caller = callers[login] = Caller.of(credentials.google(*login))
    except SpecError as error:
        return CheckResult("failed", "credentials", subject, str(error), LOG_IN)
    except Exception as error:
        return finding_of("credentials", subject, error)
    who = caller.email or "valid, though Google does not say whose they are"
    return CheckResult("ok", "credentials", subject, who + " (emulated)" * caller.access.emulated)


def _without_credentials(check: str, subject: str) -> CheckResult:
    return CheckResult("unchecked", check, subject, "there are no credentials", "Mend those first.")


def _results(settings: Settings, caller: Caller | None, credentials: Credentials) -> CheckResult:
    try:
        url = settings.require("results")
    except SpecError as error:
        return finding_of("settings", "results", error)
    if scheme_of(url) == "s3":
        opener = store_opener(credentials, settings)
        return attempt("bucket", url, lambda: results.check_s3(opener(url)))
    if scheme_of(url) == "file":
        return attempt("folder", url, partial(results.check_folder, url))
    if caller is None:
        return _without_credentials("bucket", url)
    return attempt("bucket", url, partial(results.check_bucket, caller, url))


def _project(caller: Caller, name: str, targets: Sequence[GoogleTarget]) -> Iterator[CheckResult]:
    uses = uses_of(targets)
    yield attempt("apis", name, partial(project.check_apis, caller, name, uses))
    yield attempt("permissions", name, partial(project.check_permissions, caller, name, uses))
    accounts = [t.service_account for t in targets if isinstance(t, TpuVm)]
    accounts += [
        t.node_service_account for t in targets if isinstance(t, GkePool) and not t.node_pool
    ]
    for account in dict.fromkeys(accounts):
        yield attempt("account", name, partial(project.check_account, caller, name, account))


def _target(caller: Caller, target: GoogleTarget, scope: Scope) -> Iterator[CheckResult]:
    label = target.label
    yield attempt("image", label, partial(software.check_image, caller, target))
    if isinstance(target, TpuVm):
        for zone in target.zones:
            yield attempt(
                "accelerator", label, partial(tpu.check_accelerator, caller, target, zone)
            )
            yield attempt("runtime", label, partial(tpu.check_runtime, caller, target, zone))
            yield attempt("subnet", label, partial(tpu.check_subnet, caller, target, zone))
    elif isinstance(target, GkePool):
        checks = ClusterChecks(caller, target, scope)
        yield attempt("cluster", label, checks.cluster)
        yield attempt("kubernetes", label, checks.rights)
        if _is_rented(target):
            yield attempt("accelerator", label, checks.accelerator)


def _is_rented(target: GoogleTarget) -> bool:
    """A pool that exists has its chips already, and the cluster's check has seen them."""
    return not isinstance(target, GkePool) or target.node_pool in (None, AUTOPILOT)


def _quota(
    targets: Iterable[GoogleTarget],
    callers: Mapping[Login, Caller],
    scope: Scope,
    max_machines: int | None,
) -> Iterator[CheckResult]:
    # A target with somewhere else to go gives way to one without.
    targets = sorted(filter(_is_rented, targets), key=lambda target: len(choices(target)))
    clusters: dict[str, dict[str, Any]] = defaultdict(dict)
    for target in targets:
        if isinstance(target, GkePool):
            # The check of the cluster has reported any failure.
            with contextlib.suppress(ProvisionError):
                pools = Pools(target, scope, callers[_login(target)].access)
                clusters[str(target.project)][str(target.cluster)] = pools.cluster
    quotas: dict[str, Quota] = {}
    for target in targets:
        name, caller = str(target.project), callers[_login(target)]
        quota = quotas.setdefault(name, Quota(name, clusters[name], max_machines))
        yield attempt(
            "quota", target.label, partial(quota.check, caller, target, target.shards or 1)
        )
