"""Work over whole checkpoints, in bounded chunks."""
