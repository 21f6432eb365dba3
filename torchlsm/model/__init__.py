"""The one definition of the model. Nothing here knows how it is fitted."""
