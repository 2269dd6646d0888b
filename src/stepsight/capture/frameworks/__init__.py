"""The hooks into each framework that report its fetches and updates to the step clock."""
