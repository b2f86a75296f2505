"""Reading, fitting and writing on Beam."""
