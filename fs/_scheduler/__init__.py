"""The one scheduler: every thread that reads or computes is started here, on behalf of a job."""
