"""The endoscopy domain: the layouts and tables of Kvasir, and the position box."""
