"""The tree that `expr` and `where` share, and the parser of `expr`. Neither is run as code."""
