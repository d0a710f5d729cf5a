"""The options that several commands share, and what turns them into arguments of the library."""
