"""The stages of a run: each builds its model, and says how to update it and how to judge it."""
