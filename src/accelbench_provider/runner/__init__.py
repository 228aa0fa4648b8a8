"""What runs on the rented machine.

Three kinds of process: the supervisor (`session`), which never imports torch; a parent for each
environment (`parent`), which only imports; and a child for each experiment (`measuring`).
"""
