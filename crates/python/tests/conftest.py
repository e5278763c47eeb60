"""With STEPWELL_NO_SKIPS set, as in the workflows, a skipped test fails unless it needs a GPU."""

import os

import pytest


def fail_if_skipped(report):
    if report.skipped and "STEPWELL_NO_SKIPS" in os.environ and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if "needs a GPU" not in reason:
            report.outcome, report.longrepr = "failed", f"STEPWELL_NO_SKIPS is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))
