"""Fetches a workload's source and data during `plan`, and stores them for the machine."""
