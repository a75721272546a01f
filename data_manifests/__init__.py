"""One TOML file for each known data set: where to get it, its terms, and how to cite it. No patient data."""
