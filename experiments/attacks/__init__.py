"""Adversarial images, and a model's accuracy on them."""
