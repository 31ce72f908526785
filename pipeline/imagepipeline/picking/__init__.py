"""`pick`: chooses the pictures of a pool that are most worth labelling."""
