"""From whatever a user gives a model to the batch that its `forward` takes."""
