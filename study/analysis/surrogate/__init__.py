"""The statistics behind the analysis."""
