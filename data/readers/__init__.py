"""One module for each format. Those for users' files have `matches(path)` and `read(path)`."""
