"""Replaying a training step, or a function's forward and backward passes, as CUDA graphs."""
