"""The backend for files on the Hugging Face Hub."""
