# LoRA on one GPU. For eight, keep the batch of 128 with trainer.gradient_accumulation_steps=16.
# Batch, epochs and schedule are DeepEyesV2's; the learning rate is ten times theirs, as LoRA needs.
model: Qwen/Qwen3-VL-8B-Instruct
max_length: 16384
cache_features: false
lora: {rank: 32, alpha: 64}
trainer:
  learning_rate: 1.0e-4
  num_train_epochs: 3
  warmup_steps: 0.1
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 128
  gradient_checkpointing: true
  save_steps: 50
  logging_steps: 1
