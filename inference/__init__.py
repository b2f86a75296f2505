"""What `skewless init` guesses about data, and the job file that it writes."""
