"""From codes to accuracies: protocols, features and classifiers."""
