"""Everything that is computed from stored predictions. Nothing here runs a network."""
