"""Formats results for people and programs: terminal tables, Markdown, HTML, CSV and JSON."""
