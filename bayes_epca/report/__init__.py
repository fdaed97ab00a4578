"""Accounts of a result: a short text, and one self-contained page."""
