"""A throw-away Airflow that runs one fleet once.

`DAG.test` runs one task at a time, so each target gets a worker: a forked process with its own copy
of the database. A worker runs the fleet's whole DAG, and marks the other targets' tasks as
successful without running them.
"""
