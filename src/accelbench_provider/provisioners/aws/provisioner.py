"""The provisioner of GPU instances on EC2."""

from __future__ import annotations

import base64
import contextlib
import logging
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from botocore.exceptions import ClientError

from accelbench_provider.auth.aws import AwsAccess
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.aws import launch
from accelbench_provider.provisioners.aws.errors import (
    SHORTAGES,
    cause_of,
    code_of,
    is_timeout,
    launched_nothing,
    to_provision_error,
    translate_errors,
)
from accelbench_provider.provisioners.aws.images import registry_login
from accelbench_provider.provisioners.aws.launch_config import find_launch_config, is_offered
from accelbench_provider.provisioners.aws.quotas import launch_error
from accelbench_provider.provisioners.aws.receipts import LaunchReceipts, PossibleInstance
from accelbench_provider.provisioners.aws.secrets import pin_secrets
from accelbench_provider.provisioners.base import (
    FoundImage,
    Observation,
    OwnedResource,
    PartialListing,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.images import find_image, pin_image
from accelbench_provider.provisioners.labels import OWNER, ownership
from accelbench_provider.spec.targets.ec2 import Ec2, LaunchConfig, region_of, regional_value

T = TypeVar("T")

PAGE_SIZE = 1000
# Seconds for which a region that timed out is not asked again, so that the others get their turn.
STALL_PAUSE = 60.0

_NOT_GONE = ("pending", "running", "stopping", "stopped", "shutting-down")
# These errors mean that an earlier request with the same client token made an instance.
_ALREADY_LAUNCHED = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_CONSOLE_FAILURE = re.compile(
    r"accelbench-failure ((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/=]{4})) end"
)


class Ec2Provisioner:
    """Launches one instance for each attempt, and finds it again by its tags."""

    def __init__(self, target: Ec2, scope: Scope) -> None:
        self._target = target
        self._scope = scope
        self._access = scope.credentials.open(AwsAccess, target.connection)
        self.poll_interval = self._access.poll_interval
        self.api: str | None = f"ec2/{target.connection}"
        self.is_emulated = self._access.emulated
        # For each region that timed out: when it may be called again, and the error.
        self._stalled: dict[str, tuple[float, str]] = {}

    def check(self, plan: Plan) -> Plan:
        """Check each region, and pin the image, secrets and AMIs.

        A region that is down is left out of this run, so that naming a fallback adds no risk.
        """
        target, outages = self._target, list[ProvisionError]()
        try:
            offers = _query_each(target.regions, self._is_offered, outages)
            if not any(offers.values()):
                raise next(iter(outages), None) or SpecError(
                    f"EC2 does not offer {target.ec2} in {' or '.join(target.regions)}. "
                    "Add a region that has it, or choose another type."
                )
            regions = list(dict.fromkeys(map(region_of, target.regions)))
            plan = pin_secrets(plan, self._access, regions)
            plan = pin_image(plan, target, registry_login(self._access))
            pinned = target.changed(image=plan.image)
            configs = _query_each(offers, lambda place: self._check_place(pinned, place), outages)
            if not any(placement.zone in configs for placement in self.placements()):
                raise outages[0]
        except ProvisionError as error:
            if error.cause == "fatal":
                raise SpecError(str(error)) from error
            raise
        kept = Ec2.parse(plan.target_spec).within(configs)
        return replace(plan, target_spec=kept.model_dump(mode="json", exclude_none=True))

    def find_image(self, reference: str) -> FoundImage:
        return find_image(reference, registry_login(self._access))

    def placements(self) -> list[Placement]:
        return [
            Placement(place, capacity)
            for capacity in self._target.capacity
            for place in self._target.regions
            if capacity != "reserved" or regional_value(self._target.reservation, place) is not None
        ]

    def start(self, attempt: Attempt) -> None:
        target, place, clock = self._target, attempt.zone, self._access.clock
        action, client = f"launch {target.ec2} in {place}", self._client(place)
        try:
            config = (target.footings or {}).get(place) or find_launch_config(client, target, place)
            arguments = launch.request(
                target, config, self._scope, attempt, self._access.retry_timeout
            )
        except SpecError as error:
            raise ProvisionError("fatal", str(error)) from error
        receipts = LaunchReceipts(self._scope, attempt.name)
        if (request_id := receipts.record_request(attempt, clock())) is None:
            return
        with translate_errors(action):
            try:
                instance = client.run_instances(**arguments)["Instances"][0]["InstanceId"]
            except ClientError as error:
                if code_of(error) in _ALREADY_LAUNCHED:
                    return
                if launched_nothing(error):
                    receipts.record_reply(request_id, None, clock())
                region = region_of(place)
                raise launch_error(action, error, self._access, target.ec2, region) from error
        receipts.record_reply(request_id, instance, clock())

    def observe(self, resource: Resource) -> Observation:
        if instances := self._instances(resource):
            live = (found for found in instances if found["State"]["Name"] != "terminated")
            with translate_errors(f"read the state of {resource.name}"):
                return self._observe_instance(resource, next(live, instances[0]))
        if (possible := self._possible_instance(resource)) is None:
            return Observation("absent")
        if possible.instance:
            return Observation("booting", f"EC2 does not list {possible.instance} yet")
        return Observation("queued", "a launch got no answer, and EC2 may yet list its instance")

    def release(self, resource: Resource) -> None:
        instances = self._instances(resource)
        with translate_errors(f"read the state of {resource.name}"):
            ids = [i["InstanceId"] for i in instances if i["State"]["Name"] != "terminated"]
        if not instances and (possible := self._possible_instance(resource)) and possible.instance:
            ids = [possible.instance]
        if not ids:
            return
        with self._region_client(resource.zone, f"terminate {resource.name}") as client:
            try:
                client.terminate_instances(InstanceIds=ids)
            except ClientError as error:
                # EC2 says this of an instance that is too new for it to know, and that keeps
                # running.
                if code_of(error) == "InvalidInstanceID.NotFound":
                    message = f"cannot terminate {resource.name}: EC2 does not know {ids[0]} yet."
                    raise ProvisionError("slow_down", message) from error
                raise

    def console_url(self, resource: Resource) -> str:
        return (
            f"https://console.aws.amazon.com/ec2/home?region={region_of(resource.zone)}"
            f"#Instances:tag:{launch.ATTEMPT}={resource.name}"
        )

    def how_to_reach(self, resource: Resource) -> str:
        instance = f"ID-OF-{resource.name}"
        with contextlib.suppress(ProvisionError, LookupError):
            instance = self._instances(resource)[0]["InstanceId"]
        return (
            f"aws ssm start-session --region {region_of(resource.zone)} --target {instance}, and "
            "there: read /var/lib/accelbench/boot.log, or if the runner started: "
            "sudo docker exec -it accelbench bash"
        )

    def owned(self) -> list[OwnedResource]:
        found, errors = [], {}
        for region in dict.fromkeys(map(region_of, self._target.regions)):
            try:
                listed = self._list(region, {"instance-state-name": _NOT_GONE})
            except ProvisionError as error:
                errors[region] = error
                continue
            tags = [
                {tag.get("Key"): tag.get("Value", "") for tag in i.get("Tags", ())} for i in listed
            ]
            found += [ownership(self._scope, t.get(launch.ATTEMPT, ""), t) for t in tags]
        ours = list(dict.fromkeys(item for item in found if item and item.resource.name))
        if errors:
            first = next(iter(errors.values()))
            unlisted = [place for place in self._target.regions if region_of(place) in errors]
            raise PartialListing(first.cause, str(first), ours, unlisted)
        return ours

    def _client(self, place: str) -> Any:
        with translate_errors(f"reach EC2 in {place}"):
            return self._access.client("ec2", region_of(place))

    @contextlib.contextmanager
    def _region_client(self, place: str, action: str) -> Iterator[Any]:
        """Yield the region's client and translate its errors. Fail at once if it just timed out."""
        region = region_of(place)
        until, reason = self._stalled.get(region, (0.0, ""))
        if self._access.clock() < until:
            raise ProvisionError("slow_down", reason)
        try:
            with translate_errors(action):
                yield self._client(place)
        except ProvisionError as error:
            if is_timeout(error):
                self._stalled[region] = (self._access.clock() + STALL_PAUSE, str(error))
            raise

    def _list(self, place: str, wanted: dict[str, tuple[str, ...]]) -> list[Any]:
        """List this installation's instances in a region that match the filters."""
        wanted = {f"tag:{OWNER}": (self._scope.owner,), **wanted}
        filters = [{"Name": name, "Values": list(values)} for name, values in wanted.items()]
        with self._region_client(place, f"list the instances in {region_of(place)}") as client:
            paginator = client.get_paginator("describe_instances")
            pages = paginator.paginate(Filters=filters, PaginationConfig={"PageSize": PAGE_SIZE})
            return [i for page in pages for r in page["Reservations"] for i in r["Instances"]]

    def _instances(self, resource: Resource) -> list[Any]:
        return self._list(resource.zone, {f"tag:{launch.ATTEMPT}": (resource.name,)})

    def _possible_instance(self, resource: Resource) -> PossibleInstance | None:
        # AWS says that an instance may take five minutes to be listed. Allow twice that: the
        # request itself may take minutes, and the empty listing is already a moment old.
        since = self._access.clock() - 2 * self._access.retry_timeout
        return LaunchReceipts(self._scope, resource.name).possible_instance(since)

    def _observe_instance(self, resource: Resource, instance: Any) -> Observation:
        state = instance["State"]["Name"]
        if state == "pending":
            return Observation("booting", "the instance is pending")
        if state == "running":
            failure = self._console_failure(resource, instance)
            if failure:
                return Observation("broken", failure, "fatal", has_machine=True)
            return Observation("running")
        reason = instance.get("StateReason", {})
        code, text = reason.get("Code", ""), reason.get("Message", "")
        cause = cause_of(code.partition(".")[2], text, "lost")
        if re.fullmatch(r"Client\.(InternalError|Invalid.*)", code):
            cause, text = "fatal", f"{text}. Check that the AMI's snapshots and keys can be used"
        elif cause == "slow_down":
            cause = "lost"
        ending = "was interrupted" if cause == "preempted" else f"is {state}"
        detail = f"the instance {ending} ({text})" if text else f"the instance {ending}"
        if state == "terminated":
            return Observation("absent", detail, cause)
        if state == "shutting-down":
            return Observation("deleting" if cause == "lost" else "broken", detail, cause, False)
        return Observation("broken", detail, cause)

    def _console_failure(self, resource: Resource, instance: Any) -> str | None:
        """Read the failure that a boot script writes to the console if it cannot use the bucket."""
        age = self._access.clock() - instance["LaunchTime"].timestamp()
        if age > self._target.boot_timeout.total_seconds():
            return None
        # The permission to read the console is optional.
        with contextlib.suppress(ProvisionError, ValueError), translate_errors("read the console"):
            reply = self._client(resource.zone).get_console_output(
                InstanceId=instance["InstanceId"], Latest=True
            )
            if found := _CONSOLE_FAILURE.search(reply.get("Output") or ""):
                return base64.b64decode(found[1]).decode(errors="replace")
        return None

    def _is_offered(self, place: str) -> bool:
        # Without the right to list, teardown could not be sure that nothing is left.
        self._list(place, {"instance-state-name": _NOT_GONE})
        return is_offered(self._client(place), self._target.ec2, place)

    def _check_place(self, target: Ec2, place: str) -> LaunchConfig:
        config = find_launch_config(self._client(place), target, place)
        for placement in self.placements():
            if placement.zone == place:
                self._dry_run(target, config, placement)
        return config

    def _dry_run(self, target: Ec2, config: LaunchConfig, placement: Placement) -> None:
        """Check the permissions and the instance profile with a launch that rents nothing."""
        place, now = placement.zone, self._access.clock()
        name = self._scope.attempt_name(0)
        attempt = Attempt(0, 0, name, place, placement.capacity, now, now, now, now)
        arguments = launch.request(target, config, self._scope, attempt, self._access.retry_timeout)
        action = f"launch {target.ec2} in {place}"
        with translate_errors(action):
            try:
                arguments |= {"DryRun": True, "ClientToken": secrets.token_hex(16)}
                self._client(place).run_instances(**arguments)
            except ClientError as error:
                is_shortage = to_provision_error(action, error).cause in SHORTAGES
                if code_of(error) != "DryRunOperation" and not is_shortage:
                    raise


def _query_each(
    places: Iterable[str], query: Callable[[str], T], outages: list[ProvisionError]
) -> dict[str, T]:
    """Return the result for each place that answers, and add the others' errors to `outages`."""
    found = {}
    for place in places:
        try:
            found[place] = query(place)
        except ProvisionError as error:
            if error.cause == "fatal":
                raise
            outages.append(error)
            logging.getLogger(__name__).warning("%s is left out: %s", place, error)
    return found
