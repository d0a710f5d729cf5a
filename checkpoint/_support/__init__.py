"""What every part of this layer needs: errors, and matching and sorting names."""
