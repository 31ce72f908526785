"""Promotions as Airflow assets, which other DAGs can be scheduled on."""

from urllib.parse import quote

from imagepipeline.names import checked_name
from imagepipeline_airflow.compat import Asset, AssetAlias

PROMOTIONS = AssetAlias("imagepipeline/promotions")
"""An asset among a task's outlets would be updated by every success. Behind an alias, the task decides."""


def model_asset(name: str) -> Asset:
    """Updated by each promotion of this model in a DAG. An event's `extra` has `model` and `version`."""
    return Asset(f"imagepipeline/models/{quote(checked_name(name))}")  # Airflow takes only ASCII.
