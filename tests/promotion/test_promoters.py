from tests.support.promoters import PromoterTests


class TestPromoters(PromoterTests):
    pass
