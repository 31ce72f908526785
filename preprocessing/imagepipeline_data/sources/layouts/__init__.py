"""The ways in which a folder holds labelled pictures.

Each module's `read` takes a `Folder`, and returns its listing or None if the folder is not of its kind. The
listing's first note says what was recognised. Where two readings fit, it raises `two_readings`.
"""
