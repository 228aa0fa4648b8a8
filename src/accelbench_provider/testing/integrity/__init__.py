"""DAG integrity checks: what can be found wrong with a DAG without running it."""
