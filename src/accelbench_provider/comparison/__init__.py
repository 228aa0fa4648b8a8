"""Airflow's side of comparisons and bisections: planning, control, and reporting to GitHub."""
