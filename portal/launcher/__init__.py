"""`manage.py up`: a whole installation on one machine."""
