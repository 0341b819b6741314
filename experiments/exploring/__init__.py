"""What `explore` calls: from a set of images to one page that shows it."""
