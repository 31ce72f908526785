"""The files in this folder are also installed, for `imagepipeline up` and `make run` to find."""
