"""What every emulated service shares: time, faults, tokens and errors. No HTTP."""
