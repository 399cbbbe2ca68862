"""What users run: the commands, the workers and the analysis."""
