"""The stages of a convolution kernel. Each turns rows of an image into rows of the next."""
