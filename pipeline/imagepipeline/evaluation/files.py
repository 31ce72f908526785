"""The files of an evaluation and of a verdict."""

METRICS = "metrics.json"
FINDINGS = "findings.json"
PREDICTIONS = "predictions.csv"
SUSPECTS = "suspects.csv"
REPORT = "report.html"
VERDICT = "verdict.json"
