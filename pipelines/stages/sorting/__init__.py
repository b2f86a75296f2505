"""How tables that are too large for one task travel between tasks, in the order of a column."""
