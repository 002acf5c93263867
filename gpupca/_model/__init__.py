"""The fitted model: its figures, what is done with them, and their saved form."""
