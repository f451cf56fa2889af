"""The logic of the operators' commands. It returns plain values and prints nothing."""
