# A workspace: many files that must agree with each other, and must go on agreeing.
format: 1
inputs: [signs/, withdrawn.txt]
stages:
  - instruction: >
      Copy each photo in inputs/signs to the folder catalogue, under the word that is on its sign, in lower
      case, as in catalogue/river.jpg. List the copies in index.csv.
    deliverables: [catalogue/, index.csv]
    checks:
      - table: index.csv
        columns: {word: {pattern: '[a-z]+', unique: true}, original: {pattern: '\d+\.jpg'}}
      - function: checks.py:index_matches_the_folder
  - instruction: >
      Take the words in inputs/withdrawn.txt out of the catalogue and the index.
      Write a line in changes.txt for each, with the word and the name of its original.
    deliverables: changes.txt
    checks:
      - file: changes.txt
        contains: [$withdrawn, $withdrawn_original]
        hidden: true
      - values: index.csv
        equal: expected.csv
        key: word
tags: {form: workspace, persistence: session, openness: closed, capability: [execution, verification]}
