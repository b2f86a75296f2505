"""Batches of rows: typing, filtering and splitting them, and the ledger that counts them."""
