"""An HTTP server for one model, in KServe's V1 protocol."""
