"""Registers accelbench's page where the package can be imported but was not installed by pip.

An installed package registers the page itself. This file then does nothing, because Airflow 3
reports a second plugin of the same name as an error.
"""

from importlib import metadata


def _has_entry_point() -> bool:
    found = metadata.distributions(name="accelbench")
    return any(package.entry_points.select(group="airflow.plugins") for package in found)


if not _has_entry_point():
    from accelbench_provider.plugin import AccelbenchPlugin  # noqa: F401
