"""Rented machines and their containers, as local processes."""
