"""Reads a tf.data dataset as a tree of stages and builds it again. All use of private TensorFlow API is here."""
