"""What every layer needs: errors, limits, retries and the scheduler."""
