"""The step clock, which runs inside the user's process for the whole run, and its link to the monitor."""
