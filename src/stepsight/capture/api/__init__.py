"""Capture from the user's own code: `stepsight.profile`, `Profiler` and the Keras callback."""
