"""skewless inside a user's own Beam pipeline, where rows are elements and there is no launcher."""
