# Teach the starter to deliver files and to repair them. Pass data=FOLDER, as docs/work.md describes.
variables:
  data: null
  rounds: 44
  close_rounds: 12
  reminders: 40
stages:
  practice: data synth --out {out}/practice --train {reminders} --validation 0 --test 0
  reminders: data collect {out}/practice --expert --mistakes 0.2 --out {out}/reminders

  # First the code, on images that are legible in one view. A run keeps only clean work, so SFT is pointed past its
  # verdicts, at the repairs and the giving up too.
  tasks: data tasks --receipts {data} --count {rounds} --out {out}/tasks
  traces: data collect {out}/tasks --expert --index {out}/practice/index --out {out}/traces
  sft: >-
    train sft smolvlm-cpu --adapter starter --data {out}/traces/trajectories --data {out}/reminders
    --out {out}/one-view-adapter trainer.num_train_epochs=1 trainer.learning_rate=7e-4
    trainer.gradient_accumulation_steps=2 trainer.save_steps=100

  # Then whole receipts and charts, read from a crop.
  close-tasks: data tasks --receipts {data} --closely --seed 1 --count {close_rounds} --out {out}/close-tasks
  close-traces: data collect {out}/close-tasks --expert --index {out}/practice/index --out {out}/close-traces
  close-sft: >-
    train sft smolvlm-cpu --adapter {out}/one-view-adapter --data {out}/close-traces/trajectories --data {out}/reminders
    --out {out}/adapter trainer.num_train_epochs=1 trainer.learning_rate=4e-4
    trainer.gradient_accumulation_steps=2 trainer.save_steps=100
