"""What workers share: the database, its trials, leases and checkpoints."""
