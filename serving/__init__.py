"""The export, and the check that it agrees with the records."""
