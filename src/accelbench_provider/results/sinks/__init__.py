"""Copying a run's records to BigQuery, Weights & Biases and webhooks, each record once."""
