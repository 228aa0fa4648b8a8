"""BigQuery: datasets, tables, load jobs of JSON lines, and looking for a row."""
