"""Openly licensed photos to try the agent on; CREDITS.md names their authors."""
