"""One module for each way of reaching storage."""
