"""Runs native code: executable memory, worker threads and workspaces."""
