"""A throw-away Airflow that runs one fleet once.

`DAG.test` runs one task at a time, so each target gets a lane: a forked process with its own copy
of the database, which runs the fleet's whole DAG and passes over the other targets' tasks.
"""
