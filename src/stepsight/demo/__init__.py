"""`stepsight demo`: a real Keras model with a slow input pipeline, diagnosed and mended."""
