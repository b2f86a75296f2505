"""Beam's side: stages as PTransforms, Beam's flags, and the package for workers."""
