"""GPU instances on EC2."""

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

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.markers import Attempt
from accelbench_provider.protocol.plan import Plan
from accelbench_provider.provisioners.aws import launch
from accelbench_provider.provisioners.aws.errors import (
    SHORTAGES,
    cause_of,
    code_of,
    is_timeout,
    made_nothing,
    refusal,
    translated,
)
from accelbench_provider.provisioners.aws.images import reader
from accelbench_provider.provisioners.aws.launch_config import find_launch_config, is_offered
from accelbench_provider.provisioners.aws.quotas import launch_refusal
from accelbench_provider.provisioners.aws.receipts import Receipts, Unlisted
from accelbench_provider.provisioners.aws.secrets import pin_secrets
from accelbench_provider.provisioners.base import (
    Observation,
    Owned,
    PartialListing,
    Placement,
    ProvisionError,
    Resource,
    Scope,
)
from accelbench_provider.provisioners.images import FoundImage, find_image, pin_image
from accelbench_provider.provisioners.labels import OWNER, ownership
from accelbench_provider.spec.targets.ec2 import Ec2, LaunchConfig, at, region_of

T = TypeVar("T")

PAGE = 1000
# Seconds for which a region that timed out is not asked again, so that the others get their turn.
STALL_PAUSE = 60.0

_NOT_GONE = ("pending", "running", "stopping", "stopped", "shutting-down")
# Each says that an earlier request with this token made an instance.
_ALREADY_LAUNCHED = ("IdempotentParameterMismatch", "IdempotentInstanceTerminated")
_SHOUT = re.compile(r"accelbench-failure ((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/=]{4})) end")


class Ec2Provisioner:
    def __init__(self, target: Ec2, scope: Scope) -> None:
        self._target = target
        self._scope = scope
        self._access = scope.credentials.amazon(target.connection)
        self.poll_interval = self._access.poll_interval
        self.api: str | None = f"ec2/{target.connection}"
        self.is_emulated = self._access.emulated
        # By region: until when it is not asked, and why.
        self._stalled: dict[str, tuple[float, str]] = {}

    def check(self, plan: Plan) -> Plan:
        """A region that is down is left out of this run, so that a fallback is no added risk."""
        target, outages = self._target, list[ProvisionError]()
        try:
            offers = _in_each(target.regions, self._is_offered, outages)
            if not any(offers.values()):
                raise next(iter(outages), None) or SpecError(
                    f"EC2 does not offer {target.ec2} in {' or '.join(target.regions)}. "
                    "Add a region that has it, or choose another type."
                )
            regions = list(dict.fromkeys(map(region_of, target.regions)))
            plan = pin_secrets(plan, self._access, regions)
            plan = pin_image(plan, target, reader(self._access))
            pinned = target.changed(image=plan.image)
            footings = _in_each(offers, lambda place: self._examine(pinned, place), outages)
            if not any(placement.zone in footings for placement in self.placements()):
                raise outages[0]
        except ProvisionError as error:
            if error.cause == "fatal":
                raise SpecError(str(error)) from error
            raise
        kept = Ec2.parse(plan.target_spec).within(footings)
        return replace(plan, target_spec=kept.model_dump(mode="json", exclude_none=True))

    def find_image(self, reference: str) -> FoundImage:
        return find_image(reference, reader(self._access))

    def placements(self) -> list[Placement]:
        return [
            Placement(place, capacity)
            for capacity in self._target.capacity
            for place in self._target.regions
            if capacity != "reserved" or at(self._target.reservation, place) is not None
        ]

    def start(self, attempt: Attempt) -> None:
        target, place, clock = self._target, attempt.zone, self._access.clock
        doing, client = f"launch {target.ec2} in {place}", self._client(place)
        try:
            stand = (target.footings or {}).get(place) or find_launch_config(client, target, place)
            asked = launch.request(target, stand, self._scope, attempt, self._access.patience)
        except SpecError as error:
            raise ProvisionError("fatal", str(error)) from error
        receipts = Receipts(self._scope, attempt.name)
        if (ticket := receipts.ask(attempt, clock())) is None:
            return
        with translated(doing):
            try:
                instance = client.run_instances(**asked)["Instances"][0]["InstanceId"]
            except ClientError as error:
                if code_of(error) in _ALREADY_LAUNCHED:
                    return
                if made_nothing(error):
                    receipts.answer(ticket, None, clock())
                region = region_of(place)
                raise launch_refusal(doing, error, self._access, target.ec2, region) from error
        receipts.answer(ticket, instance, clock())

    def observe(self, resource: Resource) -> Observation:
        if instances := self._instances(resource):
            live = (found for found in instances if found["State"]["Name"] != "terminated")
            with translated(f"read the state of {resource.name}"):
                return self._observe_instance(resource, next(live, instances[0]))
        if (unlisted := self._unlisted(resource)) is None:
            return Observation("absent")
        if unlisted.instance:
            return Observation("booting", f"EC2 does not list {unlisted.instance} yet")
        return Observation("queued", "a launch got no answer, and EC2 may yet list its instance")

    def release(self, resource: Resource) -> None:
        instances = self._instances(resource)
        with translated(f"read the state of {resource.name}"):
            ids = [i["InstanceId"] for i in instances if i["State"]["Name"] != "terminated"]
        if not instances and (unlisted := self._unlisted(resource)) and unlisted.instance:
            ids = [unlisted.instance]
        if not ids:
            return
        with self._calling(resource.zone, f"terminate {resource.name}") as client:
            try:
                client.terminate_instances(InstanceIds=ids)
            except ClientError as error:
                # It is said of an instance that is too new, and that runs on.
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

    def owned(self) -> list[Owned]:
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
        with translated(f"reach EC2 in {place}"):
            return self._access.client("ec2", region_of(place))

    @contextlib.contextmanager
    def _calling(self, place: str, doing: str) -> Iterator[Any]:
        """Give the region's client and translate its errors. Fail at once if it just timed out."""
        region = region_of(place)
        until, reason = self._stalled.get(region, (0.0, ""))
        if self._access.clock() < until:
            raise ProvisionError("slow_down", reason)
        try:
            with translated(doing):
                yield self._client(place)
        except ProvisionError as error:
            if is_timeout(error):
                self._stalled[region] = (self._access.clock() + STALL_PAUSE, str(error))
            raise

    def _list(self, place: str, wanted: dict[str, tuple[str, ...]]) -> list[Any]:
        """Only ever this installation's instances."""
        wanted = {f"tag:{OWNER}": (self._scope.owner,), **wanted}
        filters = [{"Name": name, "Values": list(values)} for name, values in wanted.items()]
        with self._calling(place, f"list the instances in {region_of(place)}") as client:
            paginator = client.get_paginator("describe_instances")
            pages = paginator.paginate(Filters=filters, PaginationConfig={"PageSize": PAGE})
            return [i for page in pages for r in page["Reservations"] for i in r["Instances"]]

    def _instances(self, resource: Resource) -> list[Any]:
        return self._list(resource.zone, {f"tag:{launch.ATTEMPT}": (resource.name,)})

    def _unlisted(self, resource: Resource) -> Unlisted | None:
        # AWS says to wait up to five minutes. The request may itself take a few, and the listing
        # that has just found nothing is a moment old.
        since = self._access.clock() - 2 * self._access.patience
        return Receipts(self._scope, resource.name).unlisted(since)

    def _observe_instance(self, resource: Resource, instance: Any) -> Observation:
        state = instance["State"]["Name"]
        if state == "pending":
            return Observation("booting", "the instance is pending")
        if state == "running":
            failure = self._shouted(resource, instance)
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
        detail = f"the instance {ending}" + f" ({text})" * bool(text)
        if state == "terminated":
            return Observation("absent", detail, cause)
        if state == "shutting-down":
            return Observation("deleting" if cause == "lost" else "broken", detail, cause, False)
        return Observation("broken", detail, cause)

    def _shouted(self, resource: Resource, instance: Any) -> str | None:
        """What a boot script that cannot reach the bucket has written to the console."""
        age = self._access.clock() - instance["LaunchTime"].timestamp()
        if age > self._target.boot_timeout.total_seconds():
            return None
        # The right to read it is optional.
        with contextlib.suppress(ProvisionError, ValueError), translated("read the console"):
            answer = self._client(resource.zone).get_console_output(
                InstanceId=instance["InstanceId"], Latest=True
            )
            if found := _SHOUT.search(answer.get("Output") or ""):
                return base64.b64decode(found[1]).decode(errors="replace")
        return None

    def _is_offered(self, place: str) -> bool:
        # Without the right to list, teardown could not be sure that nothing is left.
        self._list(place, {"instance-state-name": _NOT_GONE})
        return is_offered(self._client(place), self._target.ec2, place)

    def _examine(self, target: Ec2, place: str) -> LaunchConfig:
        stand = find_launch_config(self._client(place), target, place)
        for placement in self.placements():
            if placement.zone == place:
                self._rehearse(target, stand, placement)
        return stand

    def _rehearse(self, target: Ec2, stand: LaunchConfig, placement: Placement) -> None:
        """A dry run, which checks the permissions and the profile, and rents nothing."""
        place, now = placement.zone, self._access.clock()
        name = self._scope.attempt_name(0)
        attempt = Attempt(0, 0, name, place, placement.capacity, now, now, now, now)
        asked = launch.request(target, stand, self._scope, attempt, self._access.patience)
        doing = f"launch {target.ec2} in {place}"
        with translated(doing):
            try:
                asked |= {"DryRun": True, "ClientToken": secrets.token_hex(16)}
                self._client(place).run_instances(**asked)
            except ClientError as error:
                is_shortage = refusal(doing, error).cause in SHORTAGES
                if code_of(error) != "DryRunOperation" and not is_shortage:
                    raise


def _in_each(
    places: Iterable[str], look: Callable[[str], T], outages: list[ProvisionError]
) -> dict[str, T]:
    """For the places that answer."""
    found = {}
    for place in places:
        try:
            found[place] = look(place)
        except ProvisionError as error:
            if error.cause == "fatal":
                raise
            outages.append(error)
            logging.getLogger(__name__).warning("%s is left out: %s", place, error)
    return found
