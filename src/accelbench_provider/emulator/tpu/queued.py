"""The state machine of one TPU queued resource."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.cloud import tpu_v2

from accelbench_provider.emulator.core.context import to_datetime
from accelbench_provider.emulator.core.errors import ApiError, Code
from accelbench_provider.emulator.core.faults import FaultRule
from accelbench_provider.emulator.core.infrastructure import Infrastructure
from accelbench_provider.emulator.tpu import rules
from accelbench_provider.emulator.tpu.nodes import TpuNode

#: Completes an operation. None means success.
Finish = Callable[[ApiError | None], None]

_DELETABLE = ("ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED")
# Users have seen a failing request stay SUSPENDING for about a minute.
_WITHDRAWAL_DELAYS = 2


class QueuedResource:
    def __init__(
        self,
        infra: Infrastructure,
        request: tpu_v2.CreateQueuedResourceRequest,
        created: Finish,
        removed: Callable[[QueuedResource], None],
    ) -> None:
        self._infra = infra
        self._context = context = infra.context
        self.name = f"{request.parent}/queuedResources/{request.queued_resource_id}"
        self.zone = request.parent.rpartition("/")[2]
        self.message = tpu_v2.QueuedResource(request.queued_resource, name=self.name)
        tpu_v2.QueuedResource.pb(self.message).create_time.FromDatetime(to_datetime(context.now))
        self.wanted = {
            f"{request.parent}/nodes/{node_id}": spec
            for spec in self.message.tpu.node_spec
            for node_id in rules.node_ids(spec, request.queued_resource_id)
        }
        self.nodes: dict[str, TpuNode] = {}
        self._creating: Finish | None = created
        self._deleting: list[Finish] = []
        self._removed = removed
        self._held: FaultRule | None = None
        self._initiator = "STATE_INITIATOR_UNSPECIFIED"
        self._changes = 0
        self._was_provisioned = False
        self._not_before, self._deadline = rules.window(self.message, context.now)
        self._enter("CREATING", self._accept)

    def reply(self) -> tpu_v2.QueuedResource:
        """Return the queued resource as the API shows it."""
        queued = tpu_v2.QueuedResource(self.message)
        if self._was_provisioned and not self._context.faults.assumptions.tpu_labels_returned:
            for spec in queued.tpu.node_spec:
                del spec.node.labels, spec.node.metadata
        return queued

    def check_deletable(self, force: bool) -> None:
        assumptions = self._context.faults.assumptions
        if self.state == "DELETING":
            allowed = assumptions.delete_while_deleting
        else:
            forcible = self.state == "ACTIVE" or assumptions.force_deletes_in_any_state
            allowed = self.state in _DELETABLE or (force and forcible)
        if not allowed:
            raise ApiError(
                Code.FAILED_PRECONDITION,
                f"DeleteQueuedResource is not supported when state is {self.state} "
                f"(must be one of [{' '.join(_DELETABLE)}])",
            )

    def delete(self, finish: Finish) -> None:
        self._deleting.append(finish)
        self._end_create(ApiError(Code.FAILED_PRECONDITION, "The queued resource was deleted."))
        if self.state in ("SUSPENDING", "DELETING"):
            return
        lag = self._context.delete_lag("tpu", "delete_queued_resource", self.name, self.zone)
        if self.state in ("ACTIVE", "PROVISIONING"):
            self._suspend("USER", lag)
        else:
            self._initiator = "USER"
            self._enter("DELETING", self._finish_deleting, lag)

    def preempt(self) -> None:
        for node in self.nodes.values():
            node.power_off()
        self._set_nodes("PREEMPTED")
        if self.state == "PROVISIONING":
            problem = "Cloud TPU received a bad request. The node is in state PREEMPTED"
            self._fail(ApiError(Code.INVALID_ARGUMENT, problem))
        elif self.state == "ACTIVE":
            # The node shows it first: for a while the queued resource still reads ACTIVE.
            self._enter("ACTIVE", lambda: self._suspend("SERVICE"))

    def reboot(self, node: TpuNode) -> None:
        """Restart a node's workers. The API shows nothing of a reboot."""

        def start() -> None:
            if self.state == "ACTIVE" and node.message.state == tpu_v2.Node.State.READY:
                node.power_off()
                node.boot()

        node.power_off()
        self._context.soon(start)

    def release_if_cleared(self) -> None:
        """Leave the queue if the fault `stuck_queue`, which held it there, has been cleared."""
        if self._held and self._held.cleared:
            self._held = None
            if self.state == "WAITING_FOR_RESOURCES":
                self._provision()

    def _enter(
        self, state: str, then: Callable[[], None] | None = None, lag: float = 0, **data: Any
    ) -> None:
        """Enter a state, and run `then` after the delay and `lag`. Cancels any earlier `then`."""
        self.state = state
        self._changes += 1
        if state != "WAITING_FOR_RESOURCES":
            data.setdefault(f"{state.lower()}_data", {})
        self.message.state = tpu_v2.QueuedResourceState(
            state=state, state_initiator=self._initiator, **data
        )
        if then:
            self._unless_changed(self._context.now + self._context.delay + lag, then)

    def _unless_changed(self, time: float, action: Callable[[], None]) -> None:
        changes = self._changes
        self._context.at(time, lambda: action() if changes == self._changes else None)

    def _accept(self) -> None:
        if self._context.faults.assumptions.stockout_fails_operation and self._fails_for_capacity():
            return
        self._enter("ACCEPTED", self._wait)
        self._end_create(None)

    def _wait(self) -> None:
        context = self._context
        self._enter("WAITING_FOR_RESOURCES")
        expired = "The queued resource was not provisioned before its valid_until time."
        if self._deadline != float("inf"):
            self._unless_changed(
                self._deadline, lambda: self._fail(ApiError(Code.DEADLINE_EXCEEDED, expired))
            )
        self._unless_changed(max(context.now + context.delay, self._not_before), self._leave_queue)

    def _leave_queue(self) -> None:
        self._held = self._context.faults.stuck_queue.fire("tpu", self.name, self.zone)
        if not self._held:
            self._provision()

    def _provision(self) -> None:
        for name, spec in self.wanted.items():
            node = self.nodes[name] = TpuNode(self._infra, name, spec.node, self.name)
            node.message.multislice_node = "multislice_params" in spec
            # Only the queued resource says whether a node is spot. The node's own is ignored.
            node.message.scheduling_config = tpu_v2.SchedulingConfig(spot="spot" in self.message)
        self._enter("PROVISIONING", self._activate)

    def _activate(self) -> None:
        early = self._context.faults.assumptions.stockout_fails_operation
        if early or not self._fails_for_capacity():
            self._was_provisioned = True
            self._enter("ACTIVE")
            for node in self.nodes.values():
                node.boot()

    def _fails_for_capacity(self) -> bool:
        if not self._context.faults.stockout.fire("tpu", self.name, self.zone):
            return False
        if (
            self.state == "PROVISIONING"
            and self._context.faults.assumptions.stockout_suspends_first
        ):
            self._initiator = "SERVICE"
            error = ApiError(Code.INTERNAL, "an internal error has occurred")
            lag = _WITHDRAWAL_DELAYS * self._context.delay
            self._enter("SUSPENDING", lambda: self._fail(error), lag)
        else:
            self._fail(ApiError(Code.RESOURCE_EXHAUSTED, self._stockout_message()))
        return True

    def _stockout_message(self) -> str:
        if self.message.reservation_name:
            return (
                "Insufficient reserved capacity. Contact customer support to increase your "
                "reservation."
            )
        # Google has two wordings, which the emulator alternates.
        if self._context.faults.stockout.times_fired % 2 == 0:
            return "Insufficient capacity. Try again in a different zone."
        return (
            f'There is no more capacity in the zone "{self.zone}"; you can try in another '
            "zone where Cloud TPU Nodes are offered."
        )

    def _fail(self, error: ApiError) -> None:
        self.nodes.clear()
        status = {"code": int(error.code), "message": error.message}
        self._enter("FAILED", failed_data={"error": status})
        self._end_create(error)
        self._end_deletes()

    def _suspend(self, initiator: str, lag: float = 0) -> None:
        self._initiator = initiator
        if initiator == "USER":
            self._set_nodes("DELETING")
        self._enter("SUSPENDING", self._suspended, lag)

    def _suspended(self) -> None:
        # Power off this late, so that a machine that deletes itself can read the reply.
        for node in self.nodes.values():
            node.power_off()
        self.nodes.clear()
        if self._deleting and not self._context.faults.assumptions.delete_leaves_suspended:
            self._enter("DELETING", self._finish_deleting)
        else:
            self._enter("SUSPENDED")
            self._end_deletes()

    def _finish_deleting(self) -> None:
        self._removed(self)
        self._end_deletes()

    def _set_nodes(self, state: str) -> None:
        for node in self.nodes.values():
            node.message.state = getattr(tpu_v2.Node.State, state)

    def _end_create(self, error: ApiError | None) -> None:
        if self._creating:
            self._creating(error)
            self._creating = None

    def _end_deletes(self) -> None:
        while self._deleting:
            self._deleting.pop()(None)
