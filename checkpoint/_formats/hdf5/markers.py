"""The bytes that mark an HDF5 file, and the member that marks a `.keras` archive."""

SIGNATURE = b"\x89HDF\r\n\x1a\n"
KERAS_WEIGHTS = "model.weights.h5"
