"""What a compile gives: plain data, and its file format. It needs NumPy alone."""
