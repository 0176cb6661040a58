# DeepEyesV2's ablation at the scale of a CPU. The cold start is short, so that RL has room.
variables:
  base: HuggingFaceTB/SmolVLM-256M-Instruct
  sft_steps: 100
  rl_steps: 60
stages:
  practice: data synth --out {out}/practice --train 750 --validation 100 --test 300
  traces: data collect {out}/practice --expert --mistakes 0.2 --out {out}/traces
  cold-start: train sft smolvlm-cpu --model {base} --data {out}/traces --out {out}/cold-start trainer.max_steps={sft_steps}
  rl: train rl smolvlm-cpu --adapter {out}/cold-start --data {out}/practice --out {out}/rl trainer.max_steps={rl_steps}
  rl-alone: train rl smolvlm-cpu --model {base} --data {out}/practice --out {out}/rl-alone trainer.max_steps={rl_steps}
  score-base: eval {out}/practice --model {base} --out {out}/scores/base
  score-rl-alone: eval {out}/practice --adapter {out}/rl-alone --out {out}/scores/rl-alone
  score-cold-start: eval {out}/practice --adapter {out}/cold-start --out {out}/scores/cold-start
  score-rl: eval {out}/practice --adapter {out}/rl --out {out}/scores/rl
  against-base: compare {out}/scores/base {out}/scores/rl-alone {out}/scores/cold-start {out}/scores/rl
  gain-from-rl: compare {out}/scores/cold-start {out}/scores/rl
