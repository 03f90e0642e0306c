"""What both papers' sparse networks use."""
