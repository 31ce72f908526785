"""The cache of decoded pictures, one for each image recipe."""

import pyarrow as pa

from imagepipeline_data.cache import Cache
from imagepipeline_data.images.recipe import Recipe
from imagepipeline_data.storage import Store


def picture_cache(store: Store, recipe: Recipe) -> Cache:
    """Values are JPEG files of the recipe's shape. A file that would not decode has an `error` instead."""
    facts = (pa.field("fingerprint", pa.binary()), pa.field("error", pa.string()))
    return Cache(store, store / f"cache/pictures/{recipe.key}", facts)
