# LoRA on eight GPUs: 32 questions of 16 rollouts a step. For one GPU, that is 4 questions; or pass
# trainer.gradient_accumulation_steps=512. The group and the length are DeepEyesV2's; the learning rate is ten times theirs.
agent:
  model: Qwen/Qwen2.5-VL-7B-Instruct
  max_tokens: 16384
  max_seconds: 3600
concurrency: 32
lora: {rank: 32, alpha: 64}
trainer:
  learning_rate: 1.0e-5
  max_steps: 480
  num_generations: 16
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 64
  gradient_checkpointing: true
