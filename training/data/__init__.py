"""Demonstrations: collecting, choosing, checking, reading and exporting them. None of it needs torch."""
