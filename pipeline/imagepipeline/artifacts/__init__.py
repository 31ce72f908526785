"""Everything that the stages store: each thing's folder, file names, key and document.

Nothing here imports TensorFlow or Beam, and nothing above this layer spells out a path in the store.
"""
