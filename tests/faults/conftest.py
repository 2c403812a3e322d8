from tests.dispatcher.conftest import stage

__all__ = ["stage"]
