"""Reads a results location, and judges what is in it.

`repository` lists and opens runs, and `storage` reads their files. `importing` brings records in,
and `sinks` sends them out. `judgement` judges one run, `compare` two, and `history` many.
"""
