# A workflow with a hand-off: the second stage works from the first one's table.
format: 1
inputs: orders/
stages:
  - each: orders/
    ask:
      cost: What is the total cost of the order on the card?
    table: costs.csv
    checks:
      - table: costs.csv
        columns: {file: text, cost: integer}
      - values: costs.csv
        equal: expected.csv
        key: file
  - instruction: 'Add up the costs, and save the sum as {"total": N}.'
    deliverables: total.json
    checks:
      - values: total.json
        equal: {total: $total}
tags: {form: workflow, persistence: session, openness: closed, capability: [perception, planning]}
