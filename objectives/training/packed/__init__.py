"""The fast path: many trials as one vmapped, compiled function of flat weight vectors."""
