"""History by entity, and the linear model on ids and words."""
