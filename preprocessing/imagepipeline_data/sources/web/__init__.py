"""Polite, resumable downloads: for Commons, and for the URLs that a manifest lists."""
