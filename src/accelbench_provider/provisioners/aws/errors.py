"""AWS's errors, translated into `ProvisionError`s.

The error code decides the cause. The HTTP status cannot: a stockout is a 500.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from accelbench_provider.errors import AccelbenchError
from accelbench_provider.protocol.ledger import Cause
from accelbench_provider.provisioners.base import ProvisionError, UnexpectedReply

# The first pattern that matches wins. An instance's reason for ending uses the same codes.
_CAUSES: tuple[tuple[Cause, str], ...] = (
    ("slow_down", r"RequestLimitExceeded|Throttl.*|RequestExpired|RequestTimeout.*"),
    ("slow_down", r"InternalError|InternalFailure|(Service)?Unavailable|PendingVerification"),
    ("no_capacity", r"Insufficient\w*Capacity|UnfulfillableCapacity|ReservationCapacityExceeded"),
    # The zone lacks the type, or the subnet is full, so another place may work.
    ("no_capacity", r"Unsupported|SpotMaxPriceTooLow|InsufficientFreeAddressesInSubnet"),
    ("no_quota", r"\w+LimitExceeded|MaxSpotInstanceCountExceeded"),
    ("preempted", r"SpotInstance(Termination|Shutdown)"),
)
SHORTAGES = ("no_capacity", "no_quota", "zero_quota")
# Errors that EC2 gives before it does anything. After any other, an instance may exist.
_REJECTIONS = re.compile(
    r"RequestLimitExceeded|Throttl.*|RequestExpired|PendingVerification|Blocked|OptInRequired"
    r"|Unauthorized.*|AuthFailure.*|AccessDenied.*|ExpiredToken|SignatureDoesNotMatch"
    r"|Invalid.*|Missing.*|Unsupported.*|UnknownParameter|ValidationError|VPCIdNotSpecified"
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
_TRANSIENT_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.CredentialRetrievalError,
    exceptions.IncompleteReadError,
)


def code_of(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def cause_of(code: str, text: str, default: Cause) -> Cause:
    """Return the cause for an error's code and message, or `default` if the code is not known."""
    cause = next((c for c, pattern in _CAUSES if re.fullmatch(pattern, code)), default)
    return "zero_quota" if cause == "no_quota" and re.search(r"limit of 0\b", text) else cause


def to_provision_error(action: str, error: ClientError) -> ProvisionError:
    code, text = code_of(error), str(error.response.get("Error", {}).get("Message", ""))
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if not code or code.isdigit():
        # AWS names every error, so this came from a proxy or was cut short.
        return UnexpectedReply(f"{action} (HTTP {status})", error)
    # The encoded half of a denial is a kilobyte that only another API call can read.
    text = re.sub(r"\s*Encoded authorization failure message:.*", "", text).rstrip(". ")
    cause = cause_of(code, text, "slow_down" if status >= 500 or status == 429 else "fatal")
    message = f"cannot {action}: {text} ({code}). {_REMEDIES.get(code, '')}"
    return ProvisionError(cause, message.strip())


def launched_nothing(error: ClientError) -> bool:
    """Whether a launch that got this error is sure to have made no instance.

    boto3 retries by itself, and a rejection of its second try says nothing about the first. A
    shortage does: had the first try launched, the client token would have returned that instance.
    """
    was_retried = error.response.get("ResponseMetadata", {}).get("RetryAttempts")
    is_rejection = _REJECTIONS.fullmatch(code_of(error)) is not None
    return to_provision_error("", error).cause in SHORTAGES or (is_rejection and not was_retried)


def is_timeout(error: ProvisionError) -> bool:
    return isinstance(error.__cause__, exceptions.ConnectTimeoutError | exceptions.ReadTimeoutError)


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    """Raise any error of boto3, or of parsing its reply, as "cannot `action`: ..."."""
    try:
        yield
    except ClientError as error:
        raise to_provision_error(action, error) from error
    except (*_TRANSIENT_ERRORS, OSError) as error:
        raise ProvisionError("slow_down", f"cannot {action}: {error}") from error
    except BotoCoreError as error:
        raise ProvisionError("fatal", f"cannot {action}: {error}. {_LOG_IN}") from error
    except AccelbenchError:
        raise
    except Exception as error:
        raise UnexpectedReply(action, error) from error
