"""The ops, and the graph that a job compiles to."""
