"""What users take home from a study."""
