"""The monitor: a process beside the job that samples its stacks and writes the record of the whole run.

It is a process of its own so that it never takes the script's GIL, adds no thread to it, and outlives a `kill -9`.
"""
