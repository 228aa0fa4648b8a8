"""Tests under a real Airflow. They share one, so run them in one process."""
