"""Images in the graph."""
