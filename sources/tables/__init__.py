"""Folders that are tables: their partitions, and their logs."""
