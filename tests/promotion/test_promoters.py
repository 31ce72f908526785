from tests.support.promoters import PromoterTests


class TestOnALocalDisk(PromoterTests):
    pass
