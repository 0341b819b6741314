"""From stored images to what a model sees: preprocessing, and the batches of training."""
