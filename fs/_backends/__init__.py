"""The ways of reaching storage, a folder each, and the classes that they implement."""
