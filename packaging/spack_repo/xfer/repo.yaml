repo:
  namespace: xfer
  api: v2.0
