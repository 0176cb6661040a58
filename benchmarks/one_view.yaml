# A crop is one view, like any other image, which makes an episode a third as dear.
base: compact
tiling: false
