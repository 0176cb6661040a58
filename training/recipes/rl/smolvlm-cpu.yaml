# SmolVLM-256M on a CPU, for the practice set.
agent:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  max_turns: 6
  max_turn_tokens: 128
  max_corrections: 0
# A weak model is safest from a format penalty if it calls no tool, and soon learns that.
reward: {accuracy: 1, format: 0}
save_in_16_bits: true
trainer:
  learning_rate: 1.0e-4
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 4
  temperature: 0.8
  # Without a KL term, a weak model loses the skills that rarely succeed.
  beta: 0.1
  max_steps: 40
  num_generations: 8
  # Four questions a step. One row at a time computes no padding.
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 32
  gradient_checkpointing: false
  # Each checkpoint is validated.
  save_steps: 10
