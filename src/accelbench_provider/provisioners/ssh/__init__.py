"""Machines that the team owns, reached over SSH."""
