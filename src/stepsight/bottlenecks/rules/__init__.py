"""The profile rules. Each module declares one `ProfileRule`, as `RULE`, and is discovered automatically."""
