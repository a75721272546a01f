"""The ADNI ensemble: seven networks, joined by a hard vote and by a stack."""
