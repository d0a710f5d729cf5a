"""The arithmetic that operations do on chunks of values."""
