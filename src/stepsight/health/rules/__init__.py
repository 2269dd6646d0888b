"""The health rules. Each module declares one rule, as `RULE`, and is discovered automatically."""
