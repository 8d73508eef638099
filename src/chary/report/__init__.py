"""One HTML file that says what a run found."""

from chary.report.page import write_report

__all__ = ["write_report"]
