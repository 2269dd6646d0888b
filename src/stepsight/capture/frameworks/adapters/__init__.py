"""One module for each framework. Its `HOOKS` say what to patch once which module is imported."""
