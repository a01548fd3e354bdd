"""What the CPU and GPU code generators share: fusion, formulas, approximations and schedule spaces."""
