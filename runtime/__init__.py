"""The one way from cells to typed rows, features and predictions. It imports no Beam."""
