"""The model: Gaussian factors, families, terms, blocks and the module that joins them."""
