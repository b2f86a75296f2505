"""Like columns go through the graph together, as a stack: end to end in one tensor.

TensorFlow's cost of tracing, saving, loading and calling a graph is by the node. A stack has one
set of nodes for all of its columns, and each value takes its own column's fitted values.
"""
