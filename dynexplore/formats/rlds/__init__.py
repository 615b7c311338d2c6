"""RLDS, as TensorFlow Datasets writes it."""
