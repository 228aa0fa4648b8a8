"""AWS's errors, sorted by what to do about them. The code decides: a stockout is an HTTP 500."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from accelbench_provider.provisioners.base import ProvisionError
from accelbench_provider.wire.ledger import Cause

# The first family that matches wins. Why an instance ended is told in the same words.
_FAMILIES: tuple[tuple[Cause, str], ...] = (
    ("slow_down", r"RequestLimitExceeded|Throttl.*|RequestExpired|RequestTimeout.*"),
    ("slow_down", r"InternalError|InternalFailure|(Service)?Unavailable|PendingVerification"),
    ("no_capacity", r"Insufficient\w*Capacity|UnfulfillableCapacity|ReservationCapacityExceeded"),
    # A zone that lacks the type, or a subnet that is full, where another place may do.
    ("no_capacity", r"Unsupported|SpotMaxPriceTooLow|InsufficientFreeAddressesInSubnet"),
    ("no_quota", r"\w+LimitExceeded|MaxSpotInstanceCountExceeded"),
    ("preempted", r"SpotInstance(Termination|Shutdown)"),
)
_LOG_IN = "Check the connection's credentials, and that the region is enabled for the account."
_REMEDIES = {
    "UnauthorizedOperation": "Allow it to the connection's identity: docs/ec2.md has the policy.",
    "AccessDeniedException": "Allow it to the connection's identity: docs/ec2.md has the policy.",
    "AuthFailure": _LOG_IN,
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": "Run, once for the account: "
    "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
    "OptInRequired": _LOG_IN,
    "VPCIdNotSpecified": "The region has no default VPC: name a `subnet`.",
    "MissingInput": "If the region has no default subnet, name a `subnet`.",
    "VcpuLimitExceeded": "Service Quotas raises the limit, for each region and family.",
    "MaxSpotInstanceCountExceeded": "Service Quotas raises the limit, for each region and family.",
}
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.CredentialRetrievalError,
    exceptions.IncompleteReadError,
)


def code_of(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def cause_of(code: str, text: str, otherwise: Cause) -> Cause:
    cause = next((c for c, pattern in _FAMILIES if re.fullmatch(pattern, code)), otherwise)
    return "zero_quota" if cause == "no_quota" and re.search(r"limit of 0\b", text) else cause


def refusal(doing: str, error: ClientError) -> ProvisionError:
    code, text = code_of(error), str(error.response.get("Error", {}).get("Message", ""))
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    # The encoded half of a denial is a kilobyte that only another API call can read.
    text = re.sub(r"\s*Encoded authorization failure message:.*", "", text).rstrip(". ")
    cause = cause_of(code, text, "slow_down" if status >= 500 or status == 429 else "fatal")
    message = f"cannot {doing}: {text} ({code}). {_REMEDIES.get(code, '')}"
    return ProvisionError(cause, message.strip())


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise refusal(doing, error) from error
    except (*_PASSING, ResponseParserError, OSError) as error:
        raise ProvisionError("slow_down", f"cannot {doing}: {error}") from error
    except BotoCoreError as error:
        raise ProvisionError("fatal", f"cannot {doing}: {error}. {_LOG_IN}") from error
