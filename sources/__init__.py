"""Finds a job's files, and reads them: a module or a folder for each format."""
