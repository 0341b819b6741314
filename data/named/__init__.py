"""The data sets that have a name of ours: MNIST, affNIST and the sets generated from MNIST."""
