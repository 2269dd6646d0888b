"""Where boards run. `base` gives the three verbs that each backend answers."""
