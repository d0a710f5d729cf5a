"""What every layer needs: errors, limits, retries and small helpers."""
