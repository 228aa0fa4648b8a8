"""Runs untrusted code without credentials or a network, and with only a scratch folder to write.

The whole measuring half of the runner goes into the sandbox, since it opens files and starts
interpreters that the code can change. So nothing that comes out of it is trusted. `broker` stays
outside with the machine's credentials, and `policy` says which calls it makes for the sandbox.
"""
