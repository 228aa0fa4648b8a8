"""One Job, as the Job controller treats it."""

from __future__ import annotations

import copy

from accelbench_provider.emulator.core.context import Json
from accelbench_provider.emulator.kube import tpus
from accelbench_provider.emulator.kube.objects import ClusterObjects, key_of
from accelbench_provider.emulator.kube.pods import Pod
from accelbench_provider.emulator.kube.rules import GPU

_INDEX = "batch.kubernetes.io/job-completion-index"


def set_defaults(body: Json, namespace: str, objects: ClusterObjects) -> None:
    body.update(apiVersion="batch/v1", kind="Job", status={})
    metadata, spec = body.setdefault("metadata", {}), body.setdefault("spec", {})
    metadata.update(objects.identity(), namespace=namespace, generation=1)
    if "name" not in metadata and "generateName" in metadata:
        metadata["name"] = metadata["generateName"][:58] + objects.suffix()
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
    usual = {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False}
    spec.update(usual | spec)
    labels = spec.setdefault("template", {}).setdefault("metadata", {}).setdefault("labels", {})
    for prefix in ("", "batch.kubernetes.io/"):
        labels[f"{prefix}job-name"] = metadata.get("name", "")
        labels[f"{prefix}controller-uid"] = metadata["uid"]
    spec["selector"] = {"matchLabels": {"batch.kubernetes.io/controller-uid": metadata["uid"]}}
    metadata["labels"] = metadata.get("labels") or dict(labels)


class KubeJob:
    def __init__(self, objects: ClusterObjects, body: Json) -> None:
        self.body = body
        self.key = key_of(body)
        #: Until this time a slow delete leaves the Job's pods running.
        self.lingers_until = 0.0
        #: The pods that have not yet been counted as a success or a failure.
        self._live: list[Pod] = []
        self._objects = objects
        self._context = context = objects.context
        self._spec: Json = body["spec"]
        self._indexed = self._spec["completionMode"] == "Indexed"
        self._succeeded: list[str] = []
        self._failed = 0
        self._backoffs = 0
        self._not_before = context.now
        self._outcome: tuple[str, str, str] | None = None
        self._finished: float | None = None
        self._deadline = context.now + self._spec.get("activeDeadlineSeconds", float("inf"))
        if self._spec["suspend"]:
            objects.set_condition(body, "Suspended", reason="JobSuspended", message="Job suspended")
        else:
            body["status"]["startTime"] = objects.now()
            self._wake_at(self._deadline)

    @property
    def deleted(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def expired(self) -> bool:
        ttl = self._spec.get("ttlSecondsAfterFinished", float("inf"))
        return self._finished is not None and self._context.now >= self._finished + ttl

    def owns(self, pod: Pod) -> bool:
        owners = pod.body["metadata"].get("ownerReferences", [])
        return any(owner["uid"] == self.body["metadata"]["uid"] for owner in owners)

    def reconcile(self) -> list[Pod]:
        """Bring the status up to date, and return the pods that this creates."""
        if self._finished is not None or self._spec["suspend"] or self.deleted:
            return []
        self._count_ended()
        self._check_outcome()
        created = []
        if self._outcome:
            self._finish(*self._outcome)
        elif self._context.now >= self._not_before:
            created = self._create_pods()
        active = [pod for pod in self._live if not pod.deleted]
        status = self.body["status"]
        status["terminating"] = len(self._live) - len(active)
        status["ready"] = sum(pod.body["status"]["phase"] == "Running" for pod in active)
        counts = {"active": len(active), "succeeded": len(self._succeeded), "failed": self._failed}
        for key, count in counts.items():
            # These three are left out when they are zero, and the client then reads None.
            status.pop(key, None)
            if count:
                status[key] = count
        return created

    def _count_ended(self) -> None:
        for pod in [pod for pod in self._live if pod.ended]:
            self._live.remove(pod)
            if pod.body["status"]["phase"] == "Succeeded":
                self._succeeded.append(_index(pod))
                continue
            action, message = self._action(pod)
            self._failed += action != "Ignore"
            self._back_off()
            if action == "FailJob":
                self._decide("Failed", "PodFailurePolicy", message)

    def _action(self, pod: Pod) -> tuple[str, str]:
        """Return the pod failure policy's action for a failed pod, and the message for it."""
        status = pod.body["status"]
        conditions = {(each["type"], each["status"]) for each in status.get("conditions", [])}
        for index, rule in enumerate(self._spec.get("podFailurePolicy", {}).get("rules", [])):
            matching = f"matching {rule['action']} rule at index {index}"
            for pattern in rule.get("onPodConditions", []):
                if (pattern.get("type"), pattern.get("status", "True")) in conditions:
                    met = f"Pod {pod.key} has condition {pattern['type']}"
                    return rule["action"], f"{met} {matching}"
            for container in status.get("containerStatuses", []):
                code = container["state"].get("terminated", {}).get("exitCode")
                codes = rule.get("onExitCodes")
                if code and codes and (code in codes["values"]) == (codes["operator"] == "In"):
                    failed = f"Container {container['name']} for pod {pod.key} failed"
                    return rule["action"], f"{failed} with exit code {code} {matching}"
        return "Count", ""

    def _check_outcome(self) -> None:
        if self._failed > self._spec["backoffLimit"]:
            message = "Job has reached the specified backoff limit"
            self._decide("Failed", "BackoffLimitExceeded", message)
        elif len(self._succeeded) >= self._spec.get("completions", 1) and not self._live:
            message = "Reached expected number of succeeded pods"
            self._decide("Complete", "CompletionsReached", message)
        elif self._context.now >= self._deadline:
            message = "Job was active longer than specified deadline"
            self._decide("Failed", "DeadlineExceeded", message)

    def _decide(self, outcome: str, reason: str, message: str) -> None:
        if self._outcome is None:
            self._outcome = outcome, reason, message
            interim = "FailureTarget" if outcome == "Failed" else "SuccessCriteriaMet"
            self._objects.set_condition(self.body, interim, reason=reason, message=message)

    def _finish(self, outcome: str, reason: str, message: str) -> None:
        """Delete the remaining pods, and set the final condition once all have ended."""
        for pod in self._live:
            pod.delete()
        self._count_ended()
        if self._live:
            return
        self._objects.set_condition(self.body, outcome, reason=reason, message=message)
        self._finished = self._context.now
        self._wake_at(self._finished + self._spec.get("ttlSecondsAfterFinished", float("inf")))
        if outcome == "Complete":
            self.body["status"]["completionTime"] = self._objects.now()
            self._record("Normal", "Completed", "Job completed")
        else:
            self._record("Warning", reason, message)

    def _create_pods(self) -> list[Pod]:
        parallelism = self._spec["parallelism"]
        usual = 0 if self._succeeded else parallelism
        left = (
            self._spec["completions"] - len(self._succeeded)
            if "completions" in self._spec
            else usual
        )
        wanted = min(parallelism, left) - len(self._live)
        if wanted <= 0 or not self._is_admitted():
            return []
        taken = {*self._succeeded, *map(_index, self._live)}
        free = (str(index) for index in range(len(taken) + wanted) if str(index) not in taken)
        created = [self._pod(next(free) if self._indexed else "") for _ in range(wanted)]
        self._live += created
        return created

    def _is_admitted(self) -> bool:
        namespace, name = self.key.split("/")
        account = self._spec["template"]["spec"].get("serviceAccountName") or "default"
        if account in self._objects.namespaces[namespace].service_accounts:
            problem = self._objects.quota_conflict("create_pod", self.key)
        else:
            problem = (
                f'pods "{name}-" is forbidden: error looking up service account '
                f'{namespace}/{account}: serviceaccount "{account}" not found'
            )
        if problem:
            self._record("Warning", "FailedCreate", f"Error creating: {problem}")
            self._back_off()
        return not problem

    def _pod(self, index: str) -> Pod:
        job = self.body["metadata"]
        body = copy.deepcopy(self._spec["template"])
        body.update(apiVersion="v1", kind="Pod", status={"phase": "Pending"})
        metadata, spec = body["metadata"], body["spec"]
        stem = f"{job['name']}-{index}" if index else job["name"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["name"], "uid": job["uid"]}
        metadata.update(
            self._objects.identity(),
            name=f"{stem}-"[:58] + self._objects.suffix(),
            namespace=job["namespace"],
            ownerReferences=[{**owner, "controller": True, "blockOwnerDeletion": True}],
        )
        spec.setdefault("serviceAccountName", "default")
        if index:
            metadata["labels"][_INDEX] = metadata.setdefault("annotations", {})[_INDEX] = index
            spec["hostname"] = stem
            added = {"JOB_COMPLETION_INDEX": index, **tpus.peer_variables(self.body, index)}
            variables = spec["containers"][0].setdefault("env", [])
            variables += [{"name": name, "value": value} for name, value in added.items()]
        for chips in (GPU, tpus.TPU):
            if tpus.limit_of(body, chips):
                # GKE runs the ExtendedResourceToleration admission plugin.
                toleration = {"key": chips, "operator": "Exists", "effect": "NoSchedule"}
                spec.setdefault("tolerations", []).append(toleration)
        self._record("Normal", "SuccessfulCreate", f"Created pod: {metadata['name']}")
        return Pod(self._objects, body)

    def _back_off(self) -> None:
        self._not_before = self._context.now + self._context.backoff(self._backoffs)
        self._backoffs += 1
        self._wake_at(self._not_before)

    def _wake_at(self, time: float) -> None:
        # Controllers run after every timer, so the timer itself has nothing to do.
        if time != float("inf"):
            self._context.at(time, lambda: None)

    def _record(self, kind: str, reason: str, message: str) -> None:
        self._objects.record(self.body, "job-controller", kind, reason, message)


def _index(pod: Pod) -> str:
    return str(pod.body["metadata"].get("annotations", {}).get(_INDEX, ""))
