"""The skewless command."""
