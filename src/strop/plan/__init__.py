"""The backend protocol, partitioning and the memory planner."""
