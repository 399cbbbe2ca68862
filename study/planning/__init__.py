"""From settings to a checked task, its studies and a job for the workers."""
