"""Formats that Arrow reads as typed columns."""
