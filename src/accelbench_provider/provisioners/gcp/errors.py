"""Google's errors, translated into `ProvisionError`s.

Code 8 (HTTP 429) can mean a stockout, a quota or a rate limit, so the message decides the cause.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import GoogleAuthError, TransportError

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.ledger import Cause
from accelbench_provider.provisioners.base import (
    TRANSIENT_STATUSES,
    ProvisionError,
    UnexpectedReply,
)

# The first pattern that matches wins.
_CAUSES: tuple[tuple[Cause, str], ...] = (
    ("slow_down", r"per (minute|second)|rate.?limit|concurrent operations"),
    ("slow_down", r"ALREADY_HAS_OPERATION|incompatible operation|wait and try again"),
    ("slow_down", r"being created, deleted, updated,? or repaired"),
    ("slow_down", r"not supported when state is"),
    ("no_capacity", r"no more capacity|reserved capacity|STOCKOUT|RESOURCE_POOL_EXHAUSTED"),
    ("no_capacity", r"lack of capacity|not have enough resources|insufficient capacity"),
    # These come as 403 or 400, but concern one zone. Another may be open to the project.
    ("zone_refused", r"not found or access is unauthorized|permission to submit requests"),
    ("zone_refused", r"queueing is not supported"),
    ("zero_quota", r"quota.*limit:? 0(\.0+)?(?![\d.]*\d)|has a quota of '0(\.0+)?'"),
    ("no_quota", r"quota limit|quota '[^']*'|quota.exceeded|exceeded quota|IN_USE_ADDRESSES"),
    ("no_quota", r"insufficient (\w+ )*quota"),
    ("preempted", r"state:? PREEMPTED"),
)
_QUOTA = re.compile(r"requires '(?P<needed>\d+(\.\d+)?)'[^\n]*?quota of '(?P<limit>\d+(\.\d+)?)'")


def cause_of(text: str, default: Cause) -> Cause:
    """Return the cause that an error's message shows, or `default` if it shows none."""
    if (quota := _QUOTA.search(text)) and float(quota["needed"]) > float(quota["limit"]):
        return "zero_quota"
    return next((c for c, pattern in _CAUSES if re.search(pattern, text, re.I | re.S)), default)


def to_provision_error(action: str, status: int | None, text: str) -> ProvisionError:
    cause = cause_of(text, "slow_down" if status in TRANSIENT_STATUSES else "fatal")
    denied = cause == "fatal" and status in (401, 403)
    remedy = " `accelbench doctor` lists the roles and APIs that are needed." if denied else ""
    return ProvisionError(cause, f"cannot {action}: {text} (HTTP {status}).{remedy}")


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Raise any error of a Google client as "cannot `action`: ..."."""
    try:
        yield
    except GoogleAPICallError as error:
        # The REST transport leads its message with the method and the URL.
        text = re.sub(r"^[A-Z]+ https?://\S+: ", "", str(error.message)).rstrip(".")
        reason = f" [{error.reason}]" if error.reason else ""
        raise to_provision_error(action, error.code and int(error.code), text + reason) from error
    except (RetryError, TransportError, OSError) as error:
        raise ProvisionError("slow_down", f"cannot {action}: {error}") from error
    except GoogleAuthError as error:
        cause: Cause = "slow_down" if error.retryable else "fatal"
        raise ProvisionError(cause, f"cannot {action}: the credentials failed: {error}") from error
    except AccelbenchError:
        raise
    except Exception as error:
        raise UnexpectedReply(action, error) from error
