"""Runs dashboards for a team: accounts, workspaces, quotas, auto-stop and a proxy."""
