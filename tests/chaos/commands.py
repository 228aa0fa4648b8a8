"""`accelbench cancel`, as `cli/cancelling.py` puts it together from the production parts."""

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.lifecycle.cancel import CancelReconciler, needs_teardown, note_cancelled
from accelbench_provider.lifecycle.foreground import tear_down
from accelbench_provider.lifecycle.reconciler import ReconcilerContext
from accelbench_provider.provisioners import provisioner_for

# The command's default `--timeout`.
TIMEOUT = 1200


def cancel(simulation):
    timeline, plan = simulation.timeline, simulation.groups[0].plan
    try:
        listed = note_cancelled(simulation.store, plan.fleet, plan.run, timeline.now)
    except AccelbenchError:
        return
    simulation.audit.cancelled_at = timeline.now
    simulation.seen["a target started after its run was cancelled"] += not listed
    for group in simulation.groups:
        if group.files in listed:
            timeline.spawn("command", lambda group=group: _stop(simulation, group))


def _stop(simulation, group):
    timeline, deadline = simulation.timeline, simulation.timeline.now + TIMEOUT
    provisioner = provisioner_for(group.target, group.scope)
    context = ReconcilerContext(group.scope, provisioner, simulation.write_log, timeline.clock)
    try:
        if not needs_teardown(group.files):
            return
        simulation.seen["a run that nothing drove was cancelled"] += group.tasks.are_over
        left = tear_down(
            CancelReconciler(context), lambda: timeline.now >= deadline, timeline.sleep
        )
    except AccelbenchError:
        return
    if left is None:
        simulation.audit.on_cancelled(group)
