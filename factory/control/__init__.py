"""Answering commands."""
