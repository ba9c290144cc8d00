"""Learning to reject beside confidence thresholding, for plain networks in `training.fit_stack`."""
