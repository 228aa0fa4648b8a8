"""What every service shares: time, faults, tokens and refusals. No HTTP."""
