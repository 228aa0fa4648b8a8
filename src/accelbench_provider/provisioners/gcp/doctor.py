"""`doctor`'s checks for TPU VMs, GKE pools and GCS buckets. `checks/` holds each check."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, cast

from accelbench_provider.auth.google import GoogleAccess
from accelbench_provider.errors import SpecError
from accelbench_provider.provisioners.base import ProvisionError, Scope
from accelbench_provider.provisioners.check_results import CheckResult, result_of_error, run_check
from accelbench_provider.provisioners.doctor import DoctorContext
from accelbench_provider.provisioners.gcp.checks import project, storage, tpu
from accelbench_provider.provisioners.gcp.checks.caller import LOG_IN, GoogleCaller
from accelbench_provider.provisioners.gcp.checks.demands import choices
from accelbench_provider.provisioners.gcp.checks.gke import ClusterChecks
from accelbench_provider.provisioners.gcp.checks.needs import uses_of
from accelbench_provider.provisioners.gcp.checks.quota import ProjectQuota
from accelbench_provider.provisioners.gcp.gke.pools import NodePools
from accelbench_provider.spec.form import Selection
from accelbench_provider.spec.settings import DEFAULT_CONNECTION, Settings
from accelbench_provider.spec.targets import GkePool, TpuVm
from accelbench_provider.spec.targets.gke import AUTOPILOT
from accelbench_provider.spec.targets.google import GoogleTarget

# A connection, and the accounts that it impersonates.
Login = tuple[str, tuple[str, ...]]


def check_bucket(url: str, context: DoctorContext) -> Iterator[CheckResult]:
    """Check the settings' credentials, and their permissions on a gs:// location."""
    login = _login_of(context.settings)
    yield from _log_in(login, context)
    if caller := context.logins[login]:
        yield run_check("bucket", url, storage.check_bucket, caller, url)
    else:
        yield _without_credentials("bucket", url)


def check_targets(selections: Sequence[Selection], context: DoctorContext) -> Iterator[CheckResult]:
    """Check the credentials, each project, each target, and then that all fit the quota at once."""
    targets = list(map(_with_workload_settings, selections))
    for target in targets:
        yield from _log_in(_login_of(target), context)
    by_project: dict[tuple[Login, str], list[GoogleTarget]] = defaultdict(list)
    for target in targets:
        if context.logins[_login_of(target)]:
            by_project[_login_of(target), str(target.project)].append(target)
        else:
            yield _without_credentials("target", target.label)
    for (login, name), group in by_project.items():
        yield from _check_project(context.logins[login], name, group)
        for target in group:
            yield from _check_target(context.logins[login], target, context.scope)
    yield from _check_quota([target for group in by_project.values() for target in group], context)


def _with_workload_settings(selection: Selection) -> GoogleTarget:
    """Return the target with the shards and tuning that its workloads ask for."""
    target, workloads = cast(GoogleTarget, selection.target), selection.workloads
    return target.changed(shards=target.shard_count(workloads), tuning=target.tuning_of(workloads))


def _login_of(user: Settings | GoogleTarget) -> Login:
    return user.connection or DEFAULT_CONNECTION, tuple(user.impersonation_chain or ())


def _log_in(login: Login, context: DoctorContext) -> Iterator[CheckResult]:
    """Check a login once, and keep its caller in `context.logins`: None if it does not work."""
    if login in context.logins:
        return
    context.logins[login] = None
    subject = " as ".join([login[0], *login[1]])
    try:
        caller = GoogleCaller.of(context.scope.credentials.open(GoogleAccess, *login))
    except SpecError as error:
        yield CheckResult("failed", "credentials", subject, str(error), LOG_IN)
    except Exception as error:
        yield result_of_error("credentials", subject, error)
    else:
        context.logins[login] = caller
        who = caller.email or "valid, though Google does not say whose they are"
        suffix = " (emulated)" if caller.access.emulated else ""
        yield CheckResult("ok", "credentials", subject, who + suffix)


def _without_credentials(check: str, subject: str) -> CheckResult:
    return CheckResult("unchecked", check, subject, "there are no credentials", "Fix those first.")


def _check_project(
    caller: GoogleCaller, name: str, targets: Sequence[GoogleTarget]
) -> Iterator[CheckResult]:
    uses = uses_of(targets)
    yield run_check("apis", name, project.check_apis, caller, name, uses)
    yield run_check("permissions", name, project.check_permissions, caller, name, uses)
    accounts = [t.service_account for t in targets if isinstance(t, TpuVm)]
    accounts += [
        t.node_service_account for t in targets if isinstance(t, GkePool) and not t.node_pool
    ]
    for account in dict.fromkeys(accounts):
        yield run_check("account", name, project.check_account, caller, name, account)


def _check_target(
    caller: GoogleCaller, target: GoogleTarget, scope: Scope
) -> Iterator[CheckResult]:
    label = target.label
    yield run_check("image", label, storage.check_image, caller, target)
    if isinstance(target, TpuVm):
        for zone in target.zones:
            yield run_check("accelerator", label, tpu.check_accelerator, caller, target, zone)
            yield run_check("runtime", label, tpu.check_runtime, caller, target, zone)
            yield run_check("subnet", label, tpu.check_subnet, caller, target, zone)
    elif isinstance(target, GkePool):
        checks = ClusterChecks(caller, target, scope)
        yield run_check("cluster", label, checks.cluster)
        yield run_check("kubernetes", label, checks.permissions)
        if _needs_new_chips(target):
            yield run_check("accelerator", label, checks.accelerator)


def _needs_new_chips(target: GoogleTarget) -> bool:
    """Whether a run rents chips. An existing pool has its own, which the cluster check has seen."""
    return not isinstance(target, GkePool) or target.node_pool in (None, AUTOPILOT)


def _check_quota(targets: Sequence[GoogleTarget], context: DoctorContext) -> Iterator[CheckResult]:
    # Targets with the fewest alternatives take their share of the quota first.
    targets = sorted(filter(_needs_new_chips, targets), key=lambda target: len(choices(target)))
    clusters: dict[str, dict[str, Any]] = defaultdict(dict)
    for target in targets:
        if isinstance(target, GkePool):
            # The cluster check has already reported any failure.
            with contextlib.suppress(ProvisionError):
                pools = NodePools(target, context.scope, context.logins[_login_of(target)].access)
                clusters[str(target.project)][str(target.cluster)] = pools.cluster
    quotas: dict[str, ProjectQuota] = {}
    for target in targets:
        name, caller = str(target.project), context.logins[_login_of(target)]
        if name not in quotas:
            quotas[name] = ProjectQuota(name, clusters[name], context.settings.max_machines)
        yield run_check("quota", target.label, quotas[name].check, caller, target)
