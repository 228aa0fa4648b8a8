"""The Cloud Storage JSON API, over plain files."""
