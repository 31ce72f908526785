"""SigLIP, from the files that Google publishes: its picture half in Keras, and its text half in NumPy."""
