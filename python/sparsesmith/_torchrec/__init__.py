"""The parts of sparsesmith.torchrec."""
