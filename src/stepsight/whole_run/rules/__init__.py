"""The rules about a whole run. Each module declares one `RunRule`, as `RULE`, and is discovered automatically."""
