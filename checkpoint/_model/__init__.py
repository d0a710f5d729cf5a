"""What a checkpoint holds: its listing, its variables and its metadata."""
