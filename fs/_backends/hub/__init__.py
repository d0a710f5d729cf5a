"""Files on the Hugging Face Hub."""
