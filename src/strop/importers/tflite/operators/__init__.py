"""The lowerings, by family. A new module must be listed in `call._FAMILIES`."""
