"""From a Trace to steps, their parts, the slow stage and findings. Functions of columns: no files, no frameworks."""
