# Few pixels, but large ones, so that a panel sees many Bragg spots and a wide range of q.
name: coarse
rows: 120
cols: 150
pitch-um: 500
ranges:
  - {gain: 20, pedestal: 1000, noise: 10, switch-kev: 600}
  - {gain: 0.2, pedestal: 1000, noise: 1}
