"""Datasets: what files they have and where, and how a task over one is split and placed."""
