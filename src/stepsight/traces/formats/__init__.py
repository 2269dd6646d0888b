"""The trace formats. Each module or folder here defines `FORMAT`, a TraceFormat, and is found automatically."""
