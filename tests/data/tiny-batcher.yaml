# Tiles of an odd size need padding in any line, and each lies another way round.
name: tiny-batcher
rows: 26
cols: 86
ranges:
  - {gain: 40, pedestal: 2500, noise: 12, switch-kev: 25}
  - {gain: -8, pedestal: 13500, noise: 4}
tiling:
  rows: 13
  cols: 43
  tiles:
    - {row: 13, col: 43}
    - {row: 0, col: 0, flip-cols: true}
    - {row: 13, col: 0, flip-rows: true}
    - {row: 0, col: 43, flip-rows: true, flip-cols: true}
batcher: {line-bytes: 8, first-stream: 4, side-bytes: 5}
