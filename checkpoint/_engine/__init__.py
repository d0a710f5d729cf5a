"""The read engine: formats say where the bytes are, and this fetches them."""
