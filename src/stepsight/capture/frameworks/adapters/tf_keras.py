"""tf_keras, which is Keras 2: its `fit` tells its callbacks the same things as Keras 3's."""

from stepsight.capture.frameworks.adapters.keras import install

__all__ = ["install"]
