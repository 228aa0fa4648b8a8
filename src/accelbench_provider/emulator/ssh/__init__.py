"""Emulated SSH hosts: a server on loopback, behind which the real agent runs on this machine."""
