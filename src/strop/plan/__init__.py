"""The backend protocol, partitioning, steps and the memory planner."""
