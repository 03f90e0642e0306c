"""Domains, and the regions in them."""
