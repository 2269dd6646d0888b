"""The lint rules. `lint` runs every function here that is decorated with `@rule`."""
