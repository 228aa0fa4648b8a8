"""The report as a web page that needs no network."""
