"""The log formats. Each module or folder here defines `FORMAT`, a LogFormat, and is found automatically."""
