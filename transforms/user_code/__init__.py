"""Code that a job brings along."""
