"""What one trial does: optimizers, data, models and the trainer."""
