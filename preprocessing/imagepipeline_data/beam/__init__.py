"""The Beam job: decoding pictures into the cache, and writing shards."""
