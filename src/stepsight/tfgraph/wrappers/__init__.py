"""The wrappers around an optimised dataset, which control how it is iterated, saved and sharded."""
