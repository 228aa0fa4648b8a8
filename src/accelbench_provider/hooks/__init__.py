"""Airflow's connections, turned into what stores and provisioners take."""
