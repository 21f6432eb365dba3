"""Ways to fit the model."""
