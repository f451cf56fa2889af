"""A child process, which loads the user's module and runs the jobs that the supervisor sends it."""
