"""Search, measurement and the tuning file."""
