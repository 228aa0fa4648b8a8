"""The trigger form's `models`, or `default_models`, shared out among a fleet's workloads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.spec import catalog, names
from accelbench_provider.spec.workloads.base import KnownModels


@dataclass(frozen=True)
class ModelChoice:
    """Globs choose among what the fleet lists. A full name may also be one that it does not."""

    # Patterns that match what the fleet lists, names that it does not list, and patterns that
    # only a machine's checkout can judge.
    kept: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()

    def share_of(self, offer: KnownModels, taken: Collection[str]) -> list[str]:
        """One workload's patterns. A name that an earlier one has `taken` is not added twice."""
        own = [p for p in self.kept if p.lower() == "all" or names.matching(p, offer.listed)]
        extra = [name for name in self.added if name in offer.known]
        if offer.certainty == "unknown":
            extra += self.unseen
        return own + [p for p in extra if names.is_glob(p) or p not in taken]


def choose_models(patterns: Sequence[str], offers: Sequence[KnownModels]) -> ModelChoice:
    listed = sorted({name for offer in offers for name in offer.listed})
    known = list(dict.fromkeys([*listed, *(name for offer in offers for name in offer.known)]))
    is_open = any(offer.certainty == "unknown" for offer in offers)
    kept, unseen = [], []
    added: dict[str, None] = {}
    for pattern in patterns:
        among = listed if names.is_glob(pattern) else known
        if pattern.lower() == "all" or names.matching(pattern, listed):
            kept.append(pattern)
        elif is_open and not names.matching(pattern, among):
            unseen.append(pattern)
        else:
            what = "model of this fleet" if names.is_glob(pattern) else "model"
            added.update(dict.fromkeys(names.select([pattern], among, what)))
    return ModelChoice(tuple(kept), tuple(added), tuple(unseen))


def choose_default_models(patterns: Sequence[str], offers: Sequence[KnownModels]) -> ModelChoice:
    """The setting serves every fleet, so each passes over the models of other kinds."""
    known = {name for offer in offers for name in (*offer.listed, *offer.known)}
    anywhere = [*catalog.models(), *catalog.torchbench_models()]
    ours = [p for p in patterns if names.matching(p, known) or not names.matching(p, anywhere)]
    try:
        if not ours:
            example = next(name for offer in offers for name in offer.listed or offer.known)
            raise SpecError(
                f"this fleet's kind of workload has no {' or '.join(patterns)}. Add one of its "
                f"models, such as {example}: each fleet takes the names that it knows."
            )
        return choose_models(ours, offers)
    except SpecError as error:
        raise SpecError(f"default_models: {error}") from None
