"""Purlin under unmodified PyTorch models."""
