"""Labelled tables computed from a fit. Nothing here draws."""
