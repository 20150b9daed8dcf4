"""Senders: each knows one outside service, and nothing of the store."""
