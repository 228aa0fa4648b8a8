"""Decides whether higher or lower is better for a metric, from its words or the user's choice."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.identity import normalized
from accelbench_provider.protocol.names import matches, quoted
from accelbench_provider.protocol.records import Better

_TIME_UNIT = r"(?:[nuμm]?s|h|(?:[nuμm]?sec|(?:nano|micro|milli)?second|min|minute|hr|hour|day)s?)"
_RATE = re.compile(
    rf"(?:/ ?|\bper ?)(?:\d+ ?)?{_TIME_UNIT}(?![^\W_])|\b[kmg]?hz\b|\b[kmgt]?i?bps\b"
)
# A time per item, such as `ms_per_token`.
_TIME_PER_ITEM = re.compile(r"(?<![\w/'])(?<!per )(?:[nuμm]?s|[nuμm]?secs?|seconds)(?: ?/| per )")
_STATED = re.compile(r"\b(?:(bigger|higher)|smaller|lower) is better\b")
_HIGHER_WORDS = re.compile(
    r"\b(throughput|goodput|bandwidth|speed|speedup|accuracy|acc|precision|recall|f1|auc|bleu|"
    r"score|reward|[mh]fu|utili[sz]ation|efficiency|[fqrti]ps|[kmgtp]?flops|iops)\b"
)
_LOWER_WORDS = re.compile(
    r"\b(time|runtime|walltime|latency|latencies|duration|elapsed|overhead|ttft|tpot|loss|"
    r"perplexity|ppl|[wc]er|fid|brier|"
    r"errors?|failures?|faults|misses|retries|timeouts|allocs|allocations|"
    r"graph breaks|cost|usd|(memory|mem|rss)(?! (bandwidth|throughput|speed|efficiency)))\b|\$"
)
# These reverse or blur the word beside them, as in `time_saved` and `accuracy_drop`.
_MODIFIERS = re.compile(
    r"\b(saved|savings?|reduction|compression|free|available|remaining|headroom|scale|drop|drops|"
    r"dropped|gap|delta|diff|degradation|improvement|gain|inverse|std|stddev|variance|"
    r"cpu utili[sz]ation|speed [num]s)\b"
)
_WORD_BREAK = re.compile(r"[_-]|(?<=[a-z]{2})(?=[A-Z][a-z])|(?<=[a-z]{2})(?=\d)")
_ONLY_LETTERS = bytes(code if bytes([code]).isalpha() else 32 for code in range(256))
_ANY_HINT = re.compile(
    r"better|per|hz|bps|breaks|\bf\b|"
    + "|".join(words.pattern.replace(r"\b", "") for words in (_HIGHER_WORDS, _LOWER_WORDS))
)
_ANY_RATE = re.compile(rf"\b{_TIME_UNIT}\b")


def direction_of(label: str, *, is_size: bool = False) -> Better | None:
    """Return the direction that a name and unit imply. Words that disagree imply none."""
    words = _WORD_BREAK.sub(" ", label).lower().replace("\xb5", "u")
    if stated := _STATED.search(words):
        return "higher" if stated[1] else "lower"
    says_higher = bool(_HIGHER_WORDS.search(words) or _RATE.search(words))
    says_lower = is_size or bool(
        _LOWER_WORDS.search(words) or (not says_higher and _TIME_PER_ITEM.search(words))
    )
    if says_higher == says_lower or _MODIFIERS.search(words):
        return None
    return "higher" if says_higher else "lower"


def is_rate(unit: str) -> bool:
    return bool(_RATE.search(_WORD_BREAK.sub(" ", unit).lower().replace("\xb5", "u")))


def directions_of(names: Collection[str]) -> dict[str, Better | None]:
    """Return `direction_of` for many names, or quickly an empty dict if none has a hint."""
    text = " ".join(names)
    letters = text.encode("ascii", "replace").translate(_ONLY_LETTERS)
    words = _WORD_BREAK.sub(" ", b" ".join(set(letters.split())).decode()).lower()
    if _ANY_HINT.search(words) or "$" in text or _ANY_RATE.search(words):
        return {name: direction_of(name) for name in set(names)}
    return {}


@dataclass(frozen=True)
class Directions:
    """What `--better` declares: pairs of a name or glob and its direction, and a default."""

    named: tuple[tuple[str, Better], ...] = ()
    default: Better | None = None

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Directions:
        """Read values such as `tok_s=higher`, or a bare `lower` for every unknown direction."""
        named: list[tuple[str, Better]] = []
        default: Better | None = None
        for text in texts:
            pattern, equals, word = (part.strip() for part in text.rpartition("="))
            if word.lower() not in ("higher", "lower") or (equals and not pattern):
                raise SpecError(
                    f"--better: {quoted(text)} is not a direction. Give METRIC=higher or "
                    "METRIC=lower, or just higher or lower for every metric that has none."
                )
            better: Better = "higher" if word.lower() == "higher" else "lower"
            if pattern:
                named.append((normalized(pattern), better))
            else:
                default = better
        return cls(tuple(named), default)

    def of(self, name: str, metric: str, better: Better | None) -> Better | None:
        """Return a record's direction. The last pattern that matches its metric or name wins."""
        for pattern, declared in reversed(self.named):
            if any(pattern == text or matches(pattern, text) for text in (metric, name)):
                return declared
        return better or self.default


UNDECLARED = Directions()
