"""Writing an export: the transform graph in front of a model, as one SavedModel."""
