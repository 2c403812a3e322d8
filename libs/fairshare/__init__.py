"""Fairshare: a multi-tenant job scheduler that shares CPU by plan tier."""
