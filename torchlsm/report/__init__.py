"""Presenting a fit: the HTML page, and the folder of tables and figures."""
