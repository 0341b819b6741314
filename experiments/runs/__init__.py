"""Run folders: their settings, their checkpoints and the images that they are given."""
