"""Argument checks, JSON, wording and optional imports: what every layer may use."""
