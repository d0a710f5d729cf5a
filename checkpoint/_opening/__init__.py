"""From a path to an open checkpoint: detection, discovery and provenance."""
