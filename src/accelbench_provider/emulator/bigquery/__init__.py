"""BigQuery: datasets, tables, load jobs of JSON lines, and a query for one row."""
