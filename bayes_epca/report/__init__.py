"""Accounts of a fit: a short text, and one self-contained page."""

from bayes_epca.report.page import write_report
from bayes_epca.report.text import summary

__all__ = ["summary", "write_report"]
