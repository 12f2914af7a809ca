from tests.faults.conftest import scripted  # noqa: F401
