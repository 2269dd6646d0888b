"""What a pipeline does and costs: side effects, possible errors, sizes and timings."""
