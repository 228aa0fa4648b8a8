"""The statistics behind every verdict. Pure functions over numbers, with no I/O.

- Two sides: `comparison`, built on `contrasts`; also `rounds`, `suite_comparison` and `bisection`.
- A history: `changes`, built on `segments`, `modes` and `drift`; also `suites` and `stopped`.
"""
