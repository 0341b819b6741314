"""What `predict` calls: from codes and a few labels to a class for every image."""
