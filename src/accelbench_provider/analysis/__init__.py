"""Comparison, change points and bisection: numbers in, verdicts out."""
