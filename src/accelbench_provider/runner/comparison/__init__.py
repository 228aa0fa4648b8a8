"""The machine's part of a comparison or bisection: building each side, and measuring in pairs."""
