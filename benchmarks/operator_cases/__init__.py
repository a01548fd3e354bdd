"""One-operator models at the sizes that real networks give them, for `benchmarks.operators`."""
