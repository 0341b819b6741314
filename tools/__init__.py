"""Scripts for a checkout, which are not installed."""
