"""`stepsight demo`: a real Keras model with a slow input pipeline, to diagnose and speed up."""
