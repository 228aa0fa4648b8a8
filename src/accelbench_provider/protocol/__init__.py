"""What Airflow and the machine share. Standard library only: it runs inside users' images."""
