"""How features relate to the label: a sample of them, the strength of each, and its chart."""
