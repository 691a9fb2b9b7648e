"""The five plugin interfaces, and the values that they exchange."""
