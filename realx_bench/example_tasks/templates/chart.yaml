# Steps that depend on each other: read the chart, then work from what was read.
format: 1
instruction: >
  Save the chart's figures as a table, with the months written as they are on the chart.
  Then save their total, and the month with the most visitors.
inputs: chart.png
deliverables: [visitors.csv, summary.json]
checks:
  - table: visitors.csv
    columns: {month: {unique: true}, visitors: {type: integer, min: 0}}
  - json: summary.json
    schema:
      type: object
      properties: {total: {type: integer}, best_month: {type: string}}
      required: [total, best_month]
  - values: visitors.csv
    equal: expected.csv
    key: month
  - values: summary.json
    equal: {total: $total, best_month: $best_month}
tags: {form: multi-step, persistence: turn, openness: closed, capability: [perception, reasoning]}
