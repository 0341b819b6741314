"""What users take away from a run: its codes, and its encoder."""
