"""Teaching a model to use the tools: demonstrations, SFT, latent reasoning, RL, and pipelines of them."""
