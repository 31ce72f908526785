"""Finds pictures that show one scene: flipped, turned, cropped and re-exposed copies, and frames of a burst.

`signatures` says cheaply which pictures may be related, `neighbours` finds the closest of those, and
`alignment` settles a pair by laying one picture over the other. `search` spends the time where it pays.
"""
