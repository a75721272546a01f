"""Gastrointestinal endoscopy: the GI hybrid paper and the endoscopy domain."""
