"""Optional fast paths. Each computes what the model defines, and is tested against it."""
