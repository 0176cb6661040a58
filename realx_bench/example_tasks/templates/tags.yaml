# A fixed workflow. The model is asked about each photo, and mmagent writes the table.
format: 1
inputs: photos/
stages:
  - each: photos/
    ask:
      number: What number is on the $colour tag?
    table: numbers.csv
checks:
  - table: numbers.csv
    columns: {file: text, number: {pattern: '\d{4,5}'}}
  - values: numbers.csv
    equal: expected.csv
    key: file
tags: {form: workflow, persistence: session, openness: closed, capability: perception}
