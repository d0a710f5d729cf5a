"""What every layer of the service uses: settings, the log, encoded replies and problems."""
