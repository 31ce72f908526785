"""Runs classifiers over a run's pictures, on the job's launcher, and keeps the predictions in the store."""
