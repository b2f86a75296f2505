"""Detects how a file writes its numbers and dates, and refuses to guess where it can't tell."""
