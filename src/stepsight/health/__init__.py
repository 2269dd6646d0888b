"""Says what is wrong with a training run, from the series that it logged."""
