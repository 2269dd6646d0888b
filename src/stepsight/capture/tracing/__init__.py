"""Records a few steps with the framework's own profiler, and saves the trace with notes on what it leaves out."""
