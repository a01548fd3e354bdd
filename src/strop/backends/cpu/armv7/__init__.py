"""What code for 32-bit Arm needs besides the generator that all targets share."""
