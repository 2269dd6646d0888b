"""Private. One rewrite a module, each with its safety condition beside it."""
