"""Archives and compressed files, read through the blob that holds them."""
