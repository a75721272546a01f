"""Copies and slices of one subject, detected from the pixels, and their effect on a split."""
