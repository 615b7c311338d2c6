"""The HDF5 layouts of other tools."""
