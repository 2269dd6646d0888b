"""One rule a module. Each `check` yields findings, or raises LacksDataError."""
