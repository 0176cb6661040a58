# The adapter that ships with mmagent, and its scores beside the base model's.
variables:
  base: HuggingFaceTB/SmolVLM-256M-Instruct
stages:
  practice: data synth --out {out}/practice --train 750 --validation 100 --test 300
  # Finding a tag is the slowest skill to learn, so it gets items of its own.
  tags: data synth --out {out}/tags --seed 1 --family detail --train 400 --validation 0 --test 0
  practice-traces: data collect {out}/practice --expert --mistakes 0.2 --out {out}/traces/practice
  tags-traces: data collect {out}/tags --expert --mistakes 0.2 --out {out}/traces/tags
  ordinary-traces: data rehearse --model {base} --max-turn-tokens 48 --count 240 --out {out}/traces/ordinary
  # Its early checkpoints are kept for the ablation.
  sft: train sft smolvlm-cpu --model {base} --data {out}/traces --out {out}/adapter trainer.save_total_limit=20
  score-base: eval {out}/practice --model {base} --baseline --out {out}/scores/base
  score-starter: eval {out}/practice --adapter {out}/adapter --out {out}/scores/starter
  comparison: compare {out}/scores/base {out}/scores/starter
