"""The stages of a run. Each takes artifacts and gives one. None imports Beam."""
