"""Evaluation: data sets, runs and reports."""
