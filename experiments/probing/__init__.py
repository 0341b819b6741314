"""Questions put to any model, and pictures of the answers. Nothing here knows of runs."""
