"""What the CPU and GPU code generators share: fusion, approximations and the protocol of kernel families."""
