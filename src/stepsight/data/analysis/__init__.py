"""What a pipeline does and costs: side effects, sizes, purity and timings."""
