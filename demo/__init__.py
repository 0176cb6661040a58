"""The page behind `mmagent demo`."""
