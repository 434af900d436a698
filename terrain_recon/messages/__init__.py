"""The messages that the pipeline takes, and their CDR form."""
