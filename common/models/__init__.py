"""Backbones, the layers that the papers add to them, and the engine that runs them."""
