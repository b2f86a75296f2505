"""Detects how a file writes its numbers and dates, and refuses to guess where it can't tell."""

from .evidence import MARKS, ORDERS, Evidence

__all__ = ["MARKS", "ORDERS", "Evidence"]
