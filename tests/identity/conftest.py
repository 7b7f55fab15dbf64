import pytest


@pytest.fixture
def two_folds(monkeypatch):
    """Makes calibration quick, for a test that fits a background but measures no error rate."""
    monkeypatch.setattr("nearveil.identity.gallery.thresholds._FOLDS_TIMES_USERS", 1)
