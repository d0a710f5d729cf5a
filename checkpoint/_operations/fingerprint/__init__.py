"""The fingerprint operation, and the lock files that keep its result."""
