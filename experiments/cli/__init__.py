"""What every command shares: flags, messages, Ctrl-C and starting TensorFlow."""
