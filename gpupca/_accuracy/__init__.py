"""The accuracy contract, and the model of rounding by which results are held to it."""
