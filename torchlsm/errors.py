"""The error for input that the user can correct."""


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and the way out."""
