"""Comparisons and bisections, from Airflow's side: planning, refereeing and publishing."""
