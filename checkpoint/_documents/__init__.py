"""The results that the library returns, the command line prints and the service sends."""
