# RL on from the starter, for the `rl` table of `data starter` together with a practice set.
agent:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  max_turns: 7
  max_turn_tokens: 128
  max_corrections: 0
reward: {accuracy: 1, format: 0}
validation_items: 300
save_in_16_bits: true
trainer:
  learning_rate: 1.5e-4
  lr_scheduler_type: linear
  warmup_steps: 3
  temperature: 0.8
  max_steps: 60
  num_generations: 8
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 32
  gradient_checkpointing: false
  save_steps: 30
