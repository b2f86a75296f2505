"""Arrow columns: typed values from cells, hashes, and conversions."""
