"""Many runs at once: the paper's reproduction, and the studies of single settings."""
