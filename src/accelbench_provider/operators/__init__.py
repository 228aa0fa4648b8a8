"""Airflow operators. They read the task's context and call the packages that do the work.

Those packages are imported inside methods, so that parsing a DAG does not load them.
"""
