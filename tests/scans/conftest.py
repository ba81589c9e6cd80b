from tests.lazy.conftest import _one_thread  # noqa: F401
