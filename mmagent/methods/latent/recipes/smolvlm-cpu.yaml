# SmolVLM-256M on a CPU, going on from a merged model that already calls the tools: pass it as --model.
max_length: 1024
vary_tools: true
lora: {rank: 16, alpha: 32}
save_in_16_bits: true
latent:
  hide: all
  span_weight: 1.0
  passes: 3
  link_steps: 600
trainer:
  learning_rate: 3.0e-4
  num_train_epochs: 2
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 2
  gradient_checkpointing: false
  save_steps: 40
  logging_steps: 5
