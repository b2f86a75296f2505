"""Ops that look each value up in a table of keys."""
