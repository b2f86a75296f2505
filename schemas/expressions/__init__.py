"""`expr`: a small part of Python's syntax. It is parsed and typed here, and never run as code."""
