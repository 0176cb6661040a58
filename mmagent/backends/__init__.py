"""The two kinds of `Policy`: a model in this process, or one behind an endpoint."""
