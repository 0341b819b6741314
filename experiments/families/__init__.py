"""What the commands need to know of each model family. `registry.py` lists them."""
