"""What a request passes through before it reaches its route. `stack` has the order."""
