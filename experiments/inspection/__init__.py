"""Shows a data set as it is read, before any training."""
