from tests.support.customer_fixtures import new_shop, set_clock, shop

__all__ = ["new_shop", "set_clock", "shop"]
