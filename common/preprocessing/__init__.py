"""Transformations of an image between decoding and a member."""
