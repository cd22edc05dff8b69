"""Collections of embedding tables."""
