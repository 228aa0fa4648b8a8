"""`doctor`'s checks for EC2 targets and S3 buckets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accelbench_provider.auth.stores import store_opener
from accelbench_provider.errors import StoreDenied
from accelbench_provider.provisioners.check_results import CheckFailed, CheckResult, run_check
from accelbench_provider.provisioners.doctor import DoctorContext, check_plan_and_listing
from accelbench_provider.spec.form import Selection


def check_targets(selections: Sequence[Selection], context: DoctorContext) -> Iterator[CheckResult]:
    """Check each target's image, AMI and network, and make a dry run of its launch."""
    for selection in selections:
        yield from check_plan_and_listing(selection, context.scope)


def check_bucket(url: str, context: DoctorContext) -> Iterator[CheckResult]:
    """Check an s3:// location by writing an empty marker: S3 has no way to test permissions."""

    def write_marker() -> str:
        try:
            store_opener(context.scope.credentials, context.settings)(url).check_writable()
        except StoreDenied as error:
            remedy = "Fix that, or set `results` or `aws_connection`."
            raise CheckFailed(str(error), remedy) from None
        return "may be listed, read and written"

    yield run_check("bucket", url, write_marker)
