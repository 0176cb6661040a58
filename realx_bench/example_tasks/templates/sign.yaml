# A response: the answer is all that is delivered.
format: 1
instruction: $question
inputs: sign.jpg
checks:
  - answer: "$answer"
tags: {form: response, persistence: turn, openness: closed, capability: perception}
