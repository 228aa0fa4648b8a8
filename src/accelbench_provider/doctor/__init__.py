"""`doctor`: whether a fleet can run. Each cloud's checks are in `provisioners/*/doctor.py`."""
