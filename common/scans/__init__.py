"""One prediction per scan, and detection of unfamiliar images. Both use the pixels, without a network."""
