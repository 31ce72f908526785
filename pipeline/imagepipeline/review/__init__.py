"""`review`: a page on which a person settles labels, and whose decisions the next run uses."""
