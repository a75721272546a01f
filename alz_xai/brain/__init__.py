"""The brain domain: the layouts and tables of ADNI, OASIS and BIDS, and slicing through the head."""
