"""Lists the stages of an input pipeline, and works out how much of the loop's wait each one causes."""
