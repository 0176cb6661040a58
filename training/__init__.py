"""Teaching a model to use the tools: demonstrations, and supervised fine-tuning on them."""
