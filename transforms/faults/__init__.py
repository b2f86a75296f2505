"""Finds, on tensors, the rows that fail a check or in which a value is lost."""
