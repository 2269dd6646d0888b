"""The data types and small helpers that all other packages share: findings, rules, series, traces and reports."""
