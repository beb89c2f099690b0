"""The steady state of serving, in closed form, and the search of deployments."""
