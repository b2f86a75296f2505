"""BigQuery. Google's clients take long to import, so each function imports its own."""
