"""The embedding operations and served tables."""
