import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tests.plot import fits


@pytest.fixture
def figure():
    figure = Figure((7, 6), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


@pytest.fixture
def ax(figure):
    return figure.add_subplot()


@pytest.fixture(params=["mode", "posterior"])
def either(request):
    return getattr(fits, request.param)()
