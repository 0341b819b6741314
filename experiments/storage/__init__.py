"""Writing files safely: whole or not at all, by one trainer, and never over a user's."""
