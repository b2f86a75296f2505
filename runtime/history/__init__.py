"""Rows with their past events: grouped by key for a run, or joined to a table for serving."""
