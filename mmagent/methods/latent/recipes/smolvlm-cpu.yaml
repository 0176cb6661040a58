# SmolVLM-256M from its untuned weights, for traces from labels or from the practice set's expert.
model: HuggingFaceTB/SmolVLM-256M-Instruct
max_length: 1024
vary_tools: true
lora: {rank: 16, alpha: 32}
save_in_16_bits: true
latent:
  hide: all
  min_tokens: 4
  compress: 8
  format_share: 0.6
  span_weight: 1.0
  # A hidden thought may hold the answer, which too few passes would hand to the latent steps.
  passes: 8
  link_steps: 1000
  joint_learning_rate: 3.0e-4
trainer:
  learning_rate: 6.0e-4
  num_train_epochs: 2
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 2
  gradient_checkpointing: false
  save_steps: 40
  logging_steps: 5
