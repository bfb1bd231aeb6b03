"""Three judges of `torch.compile(backend="tilewright")`: models, operators and random graphs."""
