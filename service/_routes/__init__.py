"""The handlers. They parse, call and encode, and never block the event loop."""
