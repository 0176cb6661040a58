# Teach the starter to deliver files and to repair them. Pass data=FOLDER, as docs/work.md describes.
variables:
  data: null
  rounds: 100
  reminders: 120
  held_out: 100
  epochs: 3
  batch: 8
stages:
  practice: data synth --out {out}/practice --train {reminders} --validation 0 --test {held_out}
  reminders: data collect {out}/practice --expert --mistakes 0.2 --out {out}/reminders
  tasks: data tasks --receipts {data} --count {rounds} --out {out}/tasks
  traces: data collect {out}/tasks --expert --index {out}/practice/index --out {out}/traces
  # A run keeps only clean work, so SFT is pointed past its verdicts, at the repairs and the giving up too.
  sft: >-
    train sft smolvlm-cpu --adapter starter --data {out}/traces/trajectories --data {out}/reminders
    --out {out}/adapter max_length=3072 trainer.num_train_epochs={epochs} trainer.learning_rate=6e-4
    trainer.per_device_train_batch_size={batch} trainer.gradient_accumulation_steps=1
    trainer.gradient_checkpointing=true trainer.save_steps=100

  # What it forgot.
  before: eval {out}/practice --adapter starter --out {out}/scores/starter
  after: eval {out}/practice --adapter {out}/adapter --out {out}/scores/taught
  comparison: compare {out}/scores/starter {out}/scores/taught
