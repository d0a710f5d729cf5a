"""Reads pickles of every protocol without importing or calling anything that they name.

Python's own unpickler is not safe even with stand-in classes: it sizes its memo by an index from
the file, and hashes keys that can be built to collide, to take for ever or to overflow the C stack.
Here only strings are hashed, and every step is paid for from a `Budget`.
"""
