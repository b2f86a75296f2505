"""Checks of rows that have their types: labels, times, and rows that may not be data."""
