import pytest
from PIL import Image

from tests.support.near_copies import NearCopyTests


class TestFlowers(NearCopyTests):
    @pytest.fixture(scope="class")
    @classmethod
    def originals(cls, sample_data):
        return [Image.open(file).convert("RGB") for file in sorted(sample_data.glob("flowers/*/*.jpg"))]
