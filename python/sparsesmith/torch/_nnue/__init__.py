"""The NNUE layers, with one module for each operation."""
