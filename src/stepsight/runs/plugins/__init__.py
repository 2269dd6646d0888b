"""What TensorBoard's plugins log besides scalars: media, histograms, graphs and hyperparameters."""
