# One action on one file.
format: 1
instruction: Paint a solid box over the print on the $thing, and change nothing else. Keep the photo's size.
inputs: photo.jpg
deliverables: redacted.png
checks:
  - image: redacted.png
    format: png
    size: $size
  - image: redacted.png
    covered: $print_box
    same_as: photo.jpg
    apart_from: $tag_box  # it may cover the whole tag
    hidden: true
tags: {form: atomic-action, persistence: turn, openness: closed, capability: [perception, execution]}
