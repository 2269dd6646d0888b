# Makes an overlay's `images` set STEPSIGHT_HUB_IMAGE too, so that the hub and its dashboards run the same release.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
