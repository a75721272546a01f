"""A run directory, its record, and prediction with its saved models."""
