"""Draws and their assessment, turned into a run folder, tables and a report."""
