"""The part `feed`: our reader and board-features stand in for the trainer's loader."""
