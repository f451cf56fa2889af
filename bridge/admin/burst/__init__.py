"""`sbridge burst`: sends tagged messages through a running deployment, and accounts for each."""
