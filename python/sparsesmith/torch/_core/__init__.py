"""What every operation uses: checks of arguments, custom ops, and launches."""
