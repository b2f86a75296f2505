"""The check that an output is whole, and that serving agrees with its records."""
