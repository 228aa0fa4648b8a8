"""The report as a self-contained web page that needs no network."""
