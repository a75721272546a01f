"""From bytes to pixels: storage, image formats and the cache of decoded images."""
