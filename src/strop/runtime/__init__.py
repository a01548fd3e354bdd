"""Sessions, runtimes and caches."""
