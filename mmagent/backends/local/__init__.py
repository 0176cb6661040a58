"""The transformers backend. Everything in here may import torch."""
