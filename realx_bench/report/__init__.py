"""A run's figures and trajectories, for people to read."""
