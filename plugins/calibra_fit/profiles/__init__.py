"""Profile likelihoods, for the fit and the posterior: the least loss that each value of one parameter allows."""
