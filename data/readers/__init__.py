"""One module for each file format. Each has `read(path) -> Contents`."""
