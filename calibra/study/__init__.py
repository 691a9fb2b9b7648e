"""The study file: parameters, conditions, observations and stages."""
