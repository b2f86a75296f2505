"""What the data looks like: profiles, drift, warnings and report.html."""
