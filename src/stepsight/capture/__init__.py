"""All that runs in or beside a training script: the step clock, the monitor, tracing and gradient logging."""
