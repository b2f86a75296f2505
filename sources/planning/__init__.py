"""Before any row is read: checking each file, cutting it, and putting the plans together."""
