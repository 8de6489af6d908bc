# Odd sizes expose indexing, and switch points this low put every range into each sfx frame. Code 2 is invalid.
name: tiny
rows: 37
cols: 131
ranges:
  - {gain: 40, pedestal: 2500, noise: 12, switch-kev: 25}
  - {gain: -8, pedestal: 13500, noise: 4, switch-kev: 45}
  - {gain: -0.5, pedestal: 14000, code: 3}
