repo:
  namespace: beamrig
  api: v2.0
