"""Decides which rows a run loads and scores."""
