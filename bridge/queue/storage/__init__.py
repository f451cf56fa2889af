"""All of the queue's SQL. `backend.py` and `sql.py` say what each database's folder must provide."""
