"""Private. A tf.data dataset to a stage tree and back: all use of TensorFlow's private API."""
