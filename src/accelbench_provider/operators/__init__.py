"""Airflow operators. They read the task's context and call the packages that do the work."""
