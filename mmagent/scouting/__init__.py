"""One model finds the region, and another reads it."""
