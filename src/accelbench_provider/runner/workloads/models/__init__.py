"""Measures PyTorch models.

`executor` and `launcher` run in the supervisor, and never import torch. They start a `fork_server`,
whose children each do one `job`: usually an `experiment`, which the other modules serve.
"""
