"""What a job with events needs beside its tables: durations, and where a run cuts its graph."""
