"""Contexts drawn at random under quotas: EmbodiChain's sources, on top of ``sampling``."""
