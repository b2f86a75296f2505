"""Statistics that are gathered per batch and merged in a fixed order."""
