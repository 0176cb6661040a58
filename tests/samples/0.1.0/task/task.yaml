format: 1
id: colours
inputs: ../questions/photo.png
repairs: 1
max_mib: 1
tags: {form: workflow, persistence: session, openness: closed, capability: [perception]}
stages:
  - each: photo.png
    ask:
      colour: Which colour is at the top right?
    table: colours.csv
    checks:
      - table: colours.csv
        columns: {file: {unique: true}, colour: {one_of: [red, green]}}
        rows: 1
      - file: colours.csv
        contains: photo.png
      - values: colours.csv
        equal: [{file: photo.png, colour: green}]
        key: file
  - instruction: Name that colour.
    show: photo.png
    checks:
      - answer: green
