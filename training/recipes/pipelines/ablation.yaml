# DeepEyesV2's ablation at the scale of a CPU. Pass starter=FOLDER, where the starter pipeline ran.
variables:
  starter: null
  base: HuggingFaceTB/SmolVLM-256M-Instruct
  # An early checkpoint is a short cold start, which leaves RL something to do.
  checkpoint: practice-adapter/checkpoints/checkpoint-50
stages:
  # With no validation, the result is the last step, whatever it lost. The paper has no KL term.
  rl: >-
    train rl smolvlm-cpu --adapter {starter}/{checkpoint} --data {starter}/practice --out {out}/rl validation_items=0
    trainer.beta=0
  rl-alone: >-
    train rl smolvlm-cpu --model {base} --data {starter}/practice --out {out}/rl-alone validation_items=0
    trainer.beta=0
  score-rl-alone: eval {starter}/practice --adapter {out}/rl-alone --out {out}/scores/rl-alone
  score-cold-start: eval {starter}/practice --adapter {starter}/{checkpoint} --max-turn-tokens 128 --out {out}/scores/cold-start
  score-rl: eval {starter}/practice --adapter {out}/rl --out {out}/scores/rl
  against-base: compare {starter}/scores/base {out}/scores/rl-alone {out}/scores/cold-start {out}/scores/rl
  gain-from-rl: compare {out}/scores/cold-start {out}/scores/rl
