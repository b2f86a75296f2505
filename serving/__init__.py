"""The export, its requests and its server, and the check that it agrees with the records."""
