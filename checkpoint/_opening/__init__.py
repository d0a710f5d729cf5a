"""From a path to an open checkpoint: detection, validation and provenance."""
