"""The messages and file layout that Airflow and the machine share. It runs in users' images."""
