"""Each module registers the lowerings of one family of layers."""

from strop.importers.armnn.layers import elementwise, linear, movement, normalization, pooling, quantized_lstm, special

__all__ = ["elementwise", "linear", "movement", "normalization", "pooling", "quantized_lstm", "special"]
