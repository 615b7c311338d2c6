"""The controls and pictures that several tabs use."""
